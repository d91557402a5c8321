"""Credentials that clients put in a request's body: for hosted MCP tools, or meant for a gateway."""

from typing import Any

_SECRETS = frozenset({"api_key", "authorization", "authorization_token", "headers", "extra_headers"})
# Not messages, schemas or arguments: there these are ordinary words, which the model was shown.
_SEARCHED = frozenset({"tools", "mcp_servers", "input", "metadata", "extra_body"})


def redacted(value: Any) -> Any:
    if isinstance(value, list):
        return [redacted(member) for member in value]
    if not isinstance(value, dict):
        return value
    return {
        key: "[redacted]" if key.lower() in _SECRETS else redacted(member) if key in _SEARCHED else member
        for key, member in value.items()
    }
