"""Decodes a request's body without holding up the other requests."""

from contextlib import suppress

from descant.api.body import read_body
from descant.config import Limits
from descant.core.apart import TooCostlyError
from descant.core.bulk import Tree
from descant.core.conversation import JsonObject
from descant.core.counting import has_more_punctuation
from descant.core.large_json import decode_apart, is_quick
from descant.errors import RequestError

_SHORT_BYTES = 1 << 18
_FEW_VALUES = 10_000


def decode_at_once(data: bytes, limits: Limits) -> JsonObject | None:
    """Decode a body for which a thread would cost more than it saves. Any other is left to `decode_body`."""
    if len(data) <= _SHORT_BYTES and not has_more_punctuation(data, _FEW_VALUES):
        with suppress(ValueError):
            return read_body(data, limits, mend=False)
    return None


def decode_body(data: bytes, limits: Limits) -> tuple[JsonObject, Tree | None]:
    """Give the body, and for a large one also what frees it gradually. Never call this on an event loop."""
    if is_quick(data):
        return read_body(data, limits), None
    try:
        return decode_apart(read_body, data, limits)
    except TooCostlyError as error:
        message = f"the request body cannot be decoded: {error}"
        raise RequestError(message, code="request_too_large", status=413) from None
