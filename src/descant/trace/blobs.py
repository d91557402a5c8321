"""Base64 in a request's body: images, and whatever else is not for reading."""

import re
from collections.abc import Callable
from typing import Any

from xxhash import xxh3_128_hexdigest

from descant.trace import layout

LONG_RUN = re.compile(r"[A-Za-z0-9+/]{1024,}={0,2}")

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)


def base64_in(text: str) -> str | None:
    """Give the base64 of a data URL, or of a long string that holds nothing else."""
    prefix = _DATA_URL.match(text)
    if prefix:
        return text[prefix.end() :]
    return text if LONG_RUN.fullmatch(text) else None


def with_blobs_replaced(value: Any, replacement: Callable[[str], str]) -> Any:
    """Copy JSON, with `replacement` of its base64 in the place of each string that is base64."""
    if isinstance(value, str):
        blob = base64_in(value)
        return value if blob is None else replacement(blob)
    if isinstance(value, list):
        return [with_blobs_replaced(member, replacement) for member in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "base64" and isinstance(value.get("data"), str):  # as on Messages
        return value | {"data": replacement(value["data"])}
    return {key: with_blobs_replaced(member, replacement) for key, member in value.items()}


def digests_in(request: layout.Request) -> set[str]:
    """Give the digest of each piece of base64 in a request, and in what the store added to it."""
    found = set()

    def note(blob: str) -> str:
        found.add(digest_of(blob))
        return ""

    with_blobs_replaced(request.body, note)
    if request.resolved:
        with_blobs_replaced([request.resolved.history, request.resolved.input], note)
    return found


def digest_of(blob: str) -> str:
    return xxh3_128_hexdigest(blob.encode())
