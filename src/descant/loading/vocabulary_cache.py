"""Keeps encoded text, so that a further turn of a conversation encodes only what is new."""

import sys
import threading
from array import array
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from msgspec import Struct

Ids: TypeAlias = "array[int]"

_ENTRY_BYTES = 200  # the key and the dictionary's own bookkeeping


class Stretch(Struct, frozen=True, gc=False, cache_hash=True):
    """Text between control tokens, with all else that its ids depend on and the scope that may reuse them."""

    scope: str
    opener: str
    text: str
    closer: str


class EncodingCache:
    """Drops what was used longest ago once it holds more than `limit` bytes. Safe to share between threads."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._size = 0
        self._entries: OrderedDict[Stretch, Ids] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, stretches: Iterable[Stretch]) -> dict[Stretch, Ids]:
        found = {}
        with self._lock:
            for stretch in stretches:
                ids = self._entries.get(stretch)
                if ids is not None:
                    self._entries.move_to_end(stretch)
                    found[stretch] = ids
        return found

    def add(self, encoded: Mapping[Stretch, Ids]) -> None:
        with self._lock:
            for stretch, ids in encoded.items():
                size = _size(stretch, ids)
                if size <= self._limit and stretch not in self._entries:
                    self._entries[stretch] = ids
                    self._size += size
            while self._size > self._limit:
                oldest, ids = self._entries.popitem(last=False)
                self._size -= _size(oldest, ids)


def _size(stretch: Stretch, ids: Ids) -> int:
    # Not getsizeof(text): that grows when a library asks for the UTF-8 form, and an entry's size must not change.
    text_bytes = len(stretch.text)
    if not stretch.text.isascii():
        text_bytes *= 4
    return text_bytes + sys.getsizeof(ids) + _ENTRY_BYTES
