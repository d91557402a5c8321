"""Keeps encoded text, so that a further turn of a conversation encodes only what is new."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping

from descant.core.packed_ids import PackedIds

_ENTRY_BYTES = 350  # the key, the objects around the ids, and the dictionary's own bookkeeping


class EncodingCache:
    """Ids by a digest of their text. It drops what was used longest ago once it holds more than `limit` bytes.

    Safe to share between threads.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._size = 0
        self._entries: OrderedDict[bytes, PackedIds] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, keys: Iterable[bytes]) -> dict[bytes, PackedIds]:
        found = {}
        with self._lock:
            for key in keys:
                ids = self._entries.get(key)
                if ids is not None:
                    self._entries.move_to_end(key)
                    found[key] = ids
        return found

    def add(self, encoded: Mapping[bytes, PackedIds]) -> None:
        with self._lock:
            for key, ids in encoded.items():
                if _size(ids) <= self._limit and key not in self._entries:
                    self._entries[key] = ids
                    self._size += _size(ids)
            while self._size > self._limit:
                _, oldest = self._entries.popitem(last=False)
                self._size -= _size(oldest)


def _size(ids: PackedIds) -> int:
    return len(ids.text) + _ENTRY_BYTES
