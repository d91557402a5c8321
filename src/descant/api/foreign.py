"""What a tool that another server ran has left in a conversation's history, as text that a model can read."""

import json
import re
from typing import Any

# Only the vendor can read these.
_OPAQUE = frozenset({"encrypted_content", "encrypted_index", "encrypted_stdout", "cache_control"})
_DATA_URL = re.compile(r"data:[^,]{0,256};base64,")
_OMITTED = "[binary data omitted]"


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(_readable(value), ensure_ascii=False)


def _readable(value: Any) -> Any:
    if isinstance(value, str) and _DATA_URL.match(value):
        return _OMITTED
    if isinstance(value, list):
        return [_readable(member) for member in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "base64":
        return _OMITTED
    return {key: _readable(member) for key, member in value.items() if key not in _OPAQUE and member is not None}
