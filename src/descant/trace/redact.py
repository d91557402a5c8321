"""Credentials that clients put in a request's body: for hosted MCP tools, or meant for a gateway."""

import json
import re
from typing import Any

from descant.trace import layout

_SECRETS = frozenset({"api_key", "authorization", "authorization_token", "headers", "extra_headers"})
# Not messages, schemas or arguments: there these are ordinary words, which the model was shown.
_SEARCHED = frozenset({"tools", "mcp_servers", "input", "metadata", "extra_body"})
# Broken JSON may lack any quote or brace. So a value is an object, a string or a word, and need not be closed.
_SECRET_IN_TEXT = re.compile(
    rf"""(\b(?:{"|".join(sorted(_SECRETS))})["']?\s*[:=]\s*)(?:\{{[^}}]*}}?|"[^"]*"?|'[^']*'?|[^,&}}\n]*)""",
    re.IGNORECASE,
)
_MOST_UNREADABLE = 1 << 20  # bytes


def redacted(value: Any) -> Any:
    """Copy a request's body, with a placeholder for each credential."""
    if isinstance(value, list):
        return [redacted(member) for member in value]
    if not isinstance(value, dict):
        return value
    copy = dict(value)
    for key, member in value.items():
        if key.lower() in _SECRETS:
            copy[key] = "[redacted]"
        elif key in _SEARCHED:
            copy[key] = redacted(member)
    return copy


def unreadable_body(data: bytes) -> layout.Unreadable:
    """Keep the start of a body that could not be read, without whatever looks like a credential in it."""
    text = data[:_MOST_UNREADABLE].decode(json.detect_encoding(data), errors="replace")
    return layout.Unreadable(_SECRET_IN_TEXT.sub(r'\1"[redacted]"', text), len(data), len(data) > _MOST_UNREADABLE)
