"""The token ids of past turns, in a cache that is bounded in bytes.

Each prompt of a conversation repeats the one before it. So a turn stores only what it adds to the turn before, its
parent, and `find` builds the whole again by walking down the chain of parents. A parent can be evicted or replaced in
the meantime, so each turn has a checksum of all its ids, and a chain that fails it counts as not found.
"""

import threading
from collections import OrderedDict
from typing import NamedTuple

import xxhash

from descant.core.packed_ids import PackedIds

_BYTES_PER_TURN = 600  # the objects around the ids, as tracemalloc counts them, rounded up
_BYTES_PER_MEMBER = 120


class Past(NamedTuple):
    """A prompt and the turn that followed it, without its stop token."""

    ids: PackedIds
    thoughts: dict[int, bytes]  # by message index, a digest of each reasoning that went into those ids
    call_ids: tuple[str, ...]  # those that the model wrote in the turn
    rivalled: frozenset[int] = frozenset()  # the messages at which another turn with this key had other reasoning


class _CachedTurn(NamedTuple):
    parent: bytes | None
    shared: int  # how many bytes of the parent's packed ids come first
    added: bytes
    length: int  # the number of all its ids
    thoughts: dict[int, bytes]
    inherits_thoughts: bool
    checksum: int  # of all the ids: a parent can be replaced by another turn with the same content
    call_ids: tuple[str, ...]
    rivalled: frozenset[int]

    @property
    def size(self) -> int:
        members = len(self.thoughts) + len(self.call_ids) + len(self.rivalled)
        return _BYTES_PER_TURN + len(self.added) + _BYTES_PER_MEMBER * members


class TurnStore:
    """Keeps turns by key, and evicts the least recently used. Safe to share between threads."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._turns: OrderedDict[bytes, _CachedTurn] = OrderedDict()  # the least recently used first
        self._lock = threading.Lock()
        self.size = 0

    def find(self, key: bytes) -> Past | None:
        with self._lock:
            chain = self._touch_chain(key)
        if not chain:
            return None
        latest = chain[0]
        text = bytearray()
        thoughts: dict[int, bytes] = {}
        for turn in reversed(chain):
            text[turn.shared :] = turn.added
            if not turn.inherits_thoughts:
                thoughts.clear()
            thoughts.update(turn.thoughts)
        if xxhash.xxh3_64_intdigest(text) != latest.checksum:
            return None
        return Past(PackedIds(bytes(text), latest.length), thoughts, latest.call_ids, latest.rivalled)

    def add(self, key: bytes, past: Past, parent_key: bytes | None) -> None:
        turn = self._difference(past, parent_key)
        if turn.size > self._max_bytes:
            return
        with self._lock:
            replaced = self._turns.pop(key, None)
            if replaced:
                self.size -= replaced.size
            self._turns[key] = turn
            self.size += turn.size
            self._touch_chain(key)
            while self.size > self._max_bytes:
                _, evicted = self._turns.popitem(last=False)
                self.size -= evicted.size

    def _difference(self, past: Past, parent_key: bytes | None) -> _CachedTurn:
        """Work out what a turn adds to its parent."""
        parent = None
        if parent_key:
            parent = self.find(parent_key)
        shared = 0
        inherited: dict[int, bytes] = {}
        if parent:
            shared = _shared_length(parent.ids.text, past.ids.text)
            if shared == len(parent.ids.text):
                inherited = parent.thoughts
        if not shared:
            parent_key = None
        return _CachedTurn(
            parent=parent_key,
            shared=shared,
            added=past.ids.text[shared:],
            length=len(past.ids),
            thoughts={index: digest for index, digest in past.thoughts.items() if index not in inherited},
            inherits_thoughts=bool(inherited),
            checksum=xxhash.xxh3_64_intdigest(past.ids.text),
            call_ids=past.call_ids,
            rivalled=past.rivalled,
        )

    def _touch_chain(self, key: bytes | None) -> list[_CachedTurn]:
        """Return a turn and then its parents. Parents count as used last, so that they outlive their children."""
        chain = []
        while key and key in self._turns:
            turn = self._turns[key]
            self._turns.move_to_end(key)
            chain.append(turn)
            key = turn.parent
        return chain


def _shared_length(first: bytes, second: bytes) -> int:
    """Count the bytes with which both begin. Comparing halves is quicker than a loop over each."""
    low = 0
    high = min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
