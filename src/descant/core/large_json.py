"""Decodes JSON without holding the GIL for long.

The decoder holds it from the first byte to the last. So JSON that could take long is decoded in a helper process, from
which it comes back a little at a time.
"""

import string
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any, TypeVar

from descant.core.apart import apart
from descant.core.bulk import Tree, collector_paused
from descant.core.counting import holds_more_values
from descant.core.portions import PORTION, portions_of

T = TypeVar("T")

# Each of these takes the decoder about 10 ms.
_QUICK_VALUES = 50_000
_QUICK_TEXT_BYTES = 2 << 20  # that have escapes, or characters beyond ASCII
_QUICK_STRING_BYTES = 8 << 20
_QUICK_NUMBER_BYTES = 1 << 18  # the time for an integer grows with the square of its digits

_DIGITS_AS_ZEROS = bytes.maketrans(string.digits.encode(), b"0" * 10)
_LONG_NUMBER = b"0" * 100


def is_quick(data: bytes) -> bool:
    """Screenshots are: they are long, but each is a plain string of a few megabytes."""
    if holds_more_values(data, _QUICK_VALUES):
        return False
    if len(data) <= _QUICK_NUMBER_BYTES:
        return True
    text_bytes = 0
    string_bytes = 0
    for portion in portions_of(data):
        if b"\\" in portion or not portion.isascii():
            text_bytes += PORTION
        ends_a_string = b'"' in portion and portion.count(b'"') > portion.count(b'\\"')
        string_bytes = 0 if ends_a_string else string_bytes + PORTION
        has_long_number = b"," in portion and _LONG_NUMBER in portion.translate(_DIGITS_AS_ZEROS)
        if text_bytes > _QUICK_TEXT_BYTES or string_bytes > _QUICK_STRING_BYTES or has_long_number:
            return False
    return True


def decode_apart(decode: Callable[..., T], *arguments: Any) -> tuple[T, Tree]:
    """Call a decoder in a helper. Give its value, and what can free that gradually."""
    with ExitStack() as stack:
        value = apart(decode, *arguments, on_answer=lambda: stack.enter_context(collector_paused()))
        return value, tree_of(value)


def tree_of(value: Any) -> Tree:
    return Tree(chain.from_iterable(levels(value)))


def levels(value: Any) -> Iterator[list[Any]]:
    """Yield the objects and arrays at each depth, beginning with the value itself."""
    members = [value]
    while level := [member for member in members if type(member) in (dict, list)]:
        yield level
        members = []
        for container in level:
            members += container.values() if type(container) is dict else container
