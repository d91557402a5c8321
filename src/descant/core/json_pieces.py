"""JSON in pieces, which are sent one after the other and never joined."""

from collections.abc import Sequence

import msgspec

from descant.core.packed_ids import PackedIds
from descant.core.portions import portions_of

GAP = b"\1"  # a byte that JSON never holds


class LongText:
    """The part of a text from `start`, to be encoded a portion at a time. Megabytes at once would hold the GIL."""

    def __init__(self, text: str, start: int = 0) -> None:
        self.text = text
        self.start = start

    def pieces(self) -> list[memoryview]:
        return [memoryview(msgspec.json.encode(portion))[1:-1] for portion in portions_of(self.text, self.start)]


def encode_in_pieces(value: object) -> list[memoryview]:
    """Encode a value that may hold long texts and packed ids. The ids are not copied, so choices can share them."""
    fillings: list[list[memoryview]] = []

    def leave_gap(part: LongText | PackedIds) -> msgspec.Raw:
        if isinstance(part, LongText):
            fillings.append(part.pieces())
            return msgspec.Raw(b'"%b"' % GAP)
        fillings.append([memoryview(part.text)[:-1]])
        return msgspec.Raw(b"[%b]" % GAP)

    outline = msgspec.json.encode(value, enc_hook=leave_gap)
    return [memoryview(piece) for piece in with_gaps_filled(outline, fillings)]


def with_gaps_filled(outline: bytes, fillings: Sequence[Sequence[bytes | memoryview]]) -> list[bytes | memoryview]:
    """Cut JSON at each of its gaps, and put the pieces of one filling there."""
    first, *later = outline.split(GAP)
    pieces: list[bytes | memoryview] = [first]
    for filling, following in zip(fillings, later, strict=True):
        pieces += [*filling, following]
    return pieces
