"""Encodes marked text, and remembers its ids in *blocks*, so that a further turn encodes only its last few.

A block ends with the first control token after some length, and the next begins with that same token. The tokenizer
looks no further than a control token, so the ids of a block do not depend on the others.
"""

import hashlib
import re
import secrets
from collections.abc import Iterator

from descant.core.packed_ids import PackedIds
from descant.loading.vocabulary import Vocabulary
from descant.prompt.marks import PromptMarks

_SHORTEST_BLOCK = 512  # characters
_PORTION = 1 << 16  # characters; a search or a copy holds the GIL
_MARK_IN_UTF8 = re.compile(rb"(\xed[\xa0-\xbf][\x80-\xbf])")  # with its fixed first byte, it is quick to search for


class MarkedTextEncoder:
    """Only a mark becomes a control token. Safe to share between threads."""

    def __init__(self, marks: PromptMarks, vocabulary: Vocabulary) -> None:
        self._spellings = marks.spellings
        self._vocabulary = vocabulary
        self._salt = secrets.token_bytes(16)  # another template has other marks, and may share the cache

    def encode(self, marked: str, scope: str = "") -> PackedIds:
        """What is remembered is shared only between calls with the same `scope`."""
        start_of_key = self._salt + hashlib.sha256(scope.encode()).digest()
        blocks = list(self._blocks(marked))
        keys = [_key(start_of_key, marked, block) for block in blocks]
        known = self._vocabulary.cache.find(keys)
        missing = {key: block for key, block in zip(keys, blocks, strict=True) if key not in known}
        encoded = self._vocabulary.encode_each(self._parts(marked, block) for block in missing.values())
        fresh = dict(zip(missing, encoded, strict=True))
        self._vocabulary.cache.add(fresh)
        known |= fresh
        later = [known[key].without_first() for key in keys[1:]]
        return PackedIds.joined([known[keys[0]], *later])

    def _blocks(self, marked: str) -> Iterator[range]:
        controls = self._vocabulary.controls
        marks = [mark for mark, spelling in self._spellings.copy().items() if spelling in controls]
        start = 0
        while (end := _first_of(marks, marked, start + _SHORTEST_BLOCK)) is not None:
            yield range(start, end + 1)
            start = end
        yield range(start, len(marked))

    def _parts(self, marked: str, block: range) -> Iterator[str]:
        for portion in _portions(marked, block):
            pieces = _MARK_IN_UTF8.split(portion)  # text and marks take turns
            parts = [piece.decode(errors="surrogatepass") for piece in pieces]
            parts[1::2] = [self._spellings[mark] for mark in parts[1::2]]
            yield from filter(None, parts)


def _first_of(marks: list[str], marked: str, start: int) -> int | None:
    """A search for each character is many times quicker than one for any of them."""
    for place in range(start, len(marked), _PORTION):
        first = end = place + _PORTION
        for mark in marks:
            found = marked.find(mark, place, first)
            if found >= 0:
                first = found
        if first < end:
            return first
    return None


def _key(start_of_key: bytes, marked: str, block: range) -> bytes:
    digest = hashlib.sha256(start_of_key)
    for portion in _portions(marked, block):
        digest.update(portion)
    return digest.digest()


def _portions(marked: str, block: range) -> Iterator[bytes]:
    for start in block[::_PORTION]:
        yield marked[start : min(start + _PORTION, block.stop)].encode(errors="surrogatepass")
