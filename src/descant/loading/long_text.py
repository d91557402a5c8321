"""Encodes much text a little at a time, since a tokenizer can need 250 bytes for each byte that it is given at once.

A long text is cut where a word ends. What follows a cut is encoded behind a copy of what came before it, whose tokens
are then dropped. A cut is used only if that copy gives the same tokens with and without what follows, and ends in the
same token as the text so far. So no token spans the cut, and the ids are those of the whole text.
"""

import re
from array import array
from collections.abc import Iterator

from descant.errors import RequestError
from descant.loading.encoders import Encoder
from descant.loading.vocabulary_cache import Ids

PORTION = 1 << 15  # characters
LONGEST_RUN = 2_000_000  # characters that cannot be cut
_OVERLAP = 256
_MOST_TRIES = 16
_LONG_LIST = 300_000
# A separator after a letter or a digit.
_WORD_END = re.compile(r"(?<=[^\W\d_])[ \n\",，。、]|(?<=\d)[ ,]")


def encode_in_portions(texts: list[str], encode: Encoder) -> Iterator[Ids]:
    """Yield the ids of each text."""
    batch: list[str] = []
    size = 0
    for text in texts:
        if batch and size + len(text) > PORTION:
            yield from _encode_batch(batch, encode)
            batch = []
            size = 0
        batch.append(text)
        size += len(text)
    yield from _encode_batch(batch, encode)


def as_list(ids: Ids) -> list[int]:
    """Convert without holding the GIL for long. A very long list shares its numbers, which saves 32 bytes on each."""
    if len(ids) <= _LONG_LIST:
        return ids.tolist()
    numbers: dict[int, int] = {}
    listed: list[int] = []
    for start in range(0, len(ids), PORTION):
        portion = ids[start : start + PORTION].tolist()
        listed += map(numbers.setdefault, portion, portion)
    return listed


def _encode_batch(texts: list[str], encode: Encoder) -> list[Ids]:
    if len(texts) == 1 and len(texts[0]) > PORTION:
        return [_encode_long(texts[0], encode)]
    return [array("I", ids) for ids in encode(texts)]


def _encode_long(text: str, encode: Encoder) -> Ids:
    ids = array("I")
    start = 0
    known = 0  # how many tokens at the start of the next portion are the copy's
    while True:
        portion, cut, known_next = _next_portion(text, start, encode)
        ids.fromlist(portion[known:])
        if cut == len(text):
            return ids
        start = cut - _OVERLAP
        known = known_next


def _next_portion(text: str, start: int, encode: Encoder) -> tuple[list[int], int, int]:
    """Return the ids from `start` to the next cut, the cut's place, and the number of tokens in the copy before it."""
    length = PORTION
    for _ in range(_MOST_TRIES):
        cut = _next_word_end(text, start + length, start + LONGEST_RUN)
        if cut is None:
            break
        copy = text[cut - _OVERLAP : cut]
        portion, alone, followed = encode([text[start:cut], copy, copy + text[cut : cut + _OVERLAP]])
        if portion[-1:] == alone[-1:] and followed[: len(alone)] == alone:
            return portion, cut, len(alone)
        length = cut - start + 1
    if len(text) - start > LONGEST_RUN:
        raise RequestError(f"the prompt has over {LONGEST_RUN:,} characters in a row in which no word ends")
    return encode([text[start:]])[0], len(text), 0


def _next_word_end(text: str, start: int, end: int) -> int | None:
    for place in range(start, min(end, len(text)), PORTION):  # a search holds the GIL
        found = _WORD_END.search(text, place, place + PORTION)
        if found:
            return found.start()
    return None
