"""Decodes a request's body without holding up the other requests.

The decoder holds the GIL from its first byte to its last. So a body that could take it long is decoded in a helper
process, from which it comes back a little at a time.
"""

from itertools import chain

from descant.api.body import levels, read_body
from descant.config import Limits
from descant.core.apart import TooCostlyError, apart
from descant.core.bulk import Tree, collector_paused
from descant.core.conversation import JsonObject
from descant.core.counting import PORTION, has_more_punctuation, holds_more_values, portions
from descant.errors import RequestError

_SHORT_BYTES = 1 << 18
_FEW_VALUES = 10_000
# Each of these takes the decoder about 10 ms.
_QUICK_VALUES = 50_000
_QUICK_TEXT = 2 << 20  # bytes in which there are escapes, or characters beyond ASCII
_QUICK_STRING = 8 << 20


def can_decode_at_once(data: bytes) -> bool:
    """Whether a thread would cost more than it saves. If not, `decode_body` must not be called on an event loop."""
    return len(data) <= _SHORT_BYTES and not has_more_punctuation(data, _FEW_VALUES)


def decode_body(data: bytes, limits: Limits) -> tuple[JsonObject, Tree | None]:
    """Give the body, and for a large one also what frees it gradually."""
    if _is_quick(data):
        return read_body(data, limits), None
    with collector_paused():
        try:
            body = apart(read_body, data, limits)
        except TooCostlyError as error:
            message = f"the request body cannot be decoded: {error}"
            raise RequestError(message, code="request_too_large", status=413) from None
        return body, Tree(chain.from_iterable(levels(body)))


def _is_quick(data: bytes) -> bool:
    """Screenshots are: they are long, but each is a plain string of a few megabytes."""
    if holds_more_values(data, _QUICK_VALUES):
        return False
    if len(data) <= _QUICK_TEXT:
        return True
    text = 0
    string = 0
    for portion in portions(data):
        if b"\\" in portion or not portion.isascii():
            text += PORTION
        ends_a_string = b'"' in portion and portion.count(b'"') > portion.count(b'\\"')
        string = 0 if ends_a_string else string + PORTION
        if text > _QUICK_TEXT or string > _QUICK_STRING:
            return False
    return True
