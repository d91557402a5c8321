"""JSON in pieces, which are sent one after the other and never joined."""

import msgspec

from descant.core.packed_ids import PackedIds
from descant.core.portions import portions_of

_GAP = 1  # a byte that JSON never holds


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
            return msgspec.Raw(b'"%c"' % _GAP)
        fillings.append([memoryview(part.text)[:-1]])
        return msgspec.Raw(b"[%c]" % _GAP)

    outline = msgspec.json.encode(value, enc_hook=leave_gap)
    pieces = []
    start = 0
    for filling in fillings:
        gap = outline.index(_GAP, start)
        pieces += [memoryview(outline)[start:gap], *filling]
        start = gap + 1
    return [*pieces, memoryview(outline)[start:]]
