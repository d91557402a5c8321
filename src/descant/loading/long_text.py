"""Encodes much text a little at a time, since a tokenizer can need 250 bytes for each byte that it is given at once.

A long text is cut where a word ends. What follows a cut is encoded behind a copy of what came before it, whose tokens
are then dropped. A cut is used only if that copy gives the same tokens with and without what follows, and ends in the
same token as the text so far. So no token spans the cut, and the ids are those of the whole text.
"""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from descant.core.packed_ids import PackedIds
from descant.errors import RequestError
from descant.loading.encoders import Encoder

PORTION = 1 << 15  # characters
LONGEST_RUN = 2_000_000  # characters that cannot be cut
_OVERLAP = 256
_MOST_TRIES = 16
_SEARCHED_AT_ONCE = 4096  # a search holds the GIL, which the event loop needs dozens of times for a round of tokens
# A space after anything but whitespace, or another separator after a letter or a digit.
_WORD_END = re.compile(r"(?<=\S) |(?<=[^\W\d_])[\n\",，。、]|(?<=\d),")


class Stretch(Struct, frozen=True, gc=False, cache_hash=True):
    """Text between control tokens. `opener` and `closer` are empty, or spell a token that stands in for one."""

    opener: str
    text: str
    closer: str

    def spelled(self, start: int = 0, end: int | None = None) -> str:
        """Give a slice of the text, with the stand-ins that it touches."""
        opener = self.opener if start == 0 else ""
        closer = self.closer if end is None else ""
        return f"{opener}{self.text[start:end]}{closer}"


def encode_in_portions(stretches: Iterable[Stretch], encode: Encoder) -> Iterator[PackedIds]:
    """Yield the ids of each stretch's text."""
    for batch in _batches(stretches):
        if len(batch[0].text) > PORTION:
            yield PackedIds.joined(_encode_long(batch[0], encode))
            continue
        encoded = encode([stretch.spelled() for stretch in batch])
        for stretch, ids in zip(batch, encoded, strict=True):
            yield _packed(ids, before=_count(stretch.opener), after=_count(stretch.closer))


def _count(stand_in: str) -> int:
    return 1 if stand_in else 0


def _packed(ids: list[int], *, before: int, after: int) -> PackedIds:
    """Pack ids, without so many at either end."""
    del ids[:before]
    del ids[len(ids) - after :]
    return PackedIds.of(ids)


def _batches(stretches: Iterable[Stretch]) -> Iterator[list[Stretch]]:
    """Gather up to a portion of text at a time. A stretch that is longer stands alone."""
    batch: list[Stretch] = []
    size = 0
    for stretch in stretches:
        length = len(stretch.opener) + len(stretch.text)
        if batch and size + length > PORTION:
            yield batch
            batch = []
            size = 0
        batch.append(stretch)
        size += length
    if batch:
        yield batch


def _encode_long(stretch: Stretch, encode: Encoder) -> Iterator[PackedIds]:
    start = 0
    before = _count(stretch.opener)  # how many tokens at the start of the next portion are not its own
    while True:
        portion, cut, in_copy = _next_portion(stretch, start, encode)
        if cut == len(stretch.text):
            yield _packed(portion, before=before, after=_count(stretch.closer))
            return
        yield _packed(portion, before=before, after=0)
        start = cut - _OVERLAP
        before = in_copy


def _next_portion(stretch: Stretch, start: int, encode: Encoder) -> tuple[list[int], int, int]:
    """Return the ids from `start` to the next cut, the cut's place, and the number of tokens in the copy before it."""
    text = stretch.text
    length = PORTION
    for _ in range(_MOST_TRIES):
        cut = _next_word_end(text, start + length, start + LONGEST_RUN)
        if cut is None or cut + _OVERLAP > len(text):  # the closer could change the tokens that near to it
            break
        copy = text[cut - _OVERLAP : cut]
        portion, alone, followed = encode([stretch.spelled(start, cut), copy, copy + text[cut : cut + _OVERLAP]])
        if portion[-1:] == alone[-1:] and followed[: len(alone)] == alone:
            return portion, cut, len(alone)
        length = cut - start + 1
    if len(text) - start > LONGEST_RUN:
        raise RequestError(f"the prompt has over {LONGEST_RUN:,} characters in a row in which no word ends")
    return encode([stretch.spelled(start)])[0], len(text), 0


def _next_word_end(text: str, start: int, end: int) -> int | None:
    for place in range(start, min(end, len(text)), _SEARCHED_AT_ONCE):
        found = _WORD_END.search(text, place, place + _SEARCHED_AT_ONCE)
        if found:
            return found.start()
    return None
