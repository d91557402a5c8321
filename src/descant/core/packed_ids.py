"""Token ids, kept as the JSON that an engine is sent.

In a list, each id is an object of 40 bytes. Making, writing and freeing those would be most of what a further turn of a
long conversation costs. Packed, the ids that are known already are only ever copied.
"""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Self, overload

import msgspec

_encode_numbers = msgspec.json.Encoder(enc_hook=operator.index).encode  # an engine may give those of NumPy


class PackedIds(Sequence[int]):
    """In `text`, a comma follows each id. To look at any single id unpacks them all."""

    def __init__(self, text: bytes = b"", length: int = 0) -> None:
        self.text = text
        self.length = length
        self._list: list[int] | None = None

    @classmethod
    def of(cls, ids: Sequence[int]) -> Self:
        if not ids:
            return cls()
        return cls(_encode_numbers(ids)[1:-1] + b",", len(ids))

    @classmethod
    def joined(cls, runs: Iterable["PackedIds"]) -> Self:
        texts = []
        length = 0
        for run in runs:
            texts.append(run.text)
            length += run.length
        return cls(b"".join(texts), length)

    def without_first(self) -> "PackedIds":
        return PackedIds(self.text[self.text.index(b",") + 1 :], self.length - 1)

    def as_json(self) -> msgspec.Raw:
        return msgspec.Raw(b"".join([b"[", memoryview(self.text)[:-1], b"]"]))

    def as_list(self) -> list[int]:
        ids: list[int] = msgspec.json.decode(self.as_json())
        return ids

    @property
    def _unpacked(self) -> list[int]:
        if self._list is None:
            self._list = self.as_list()
        return self._list

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[int]:
        return iter(self._unpacked)

    @overload
    def __getitem__(self, place: int) -> int: ...

    @overload
    def __getitem__(self, place: slice) -> list[int]: ...

    def __getitem__(self, place: int | slice) -> int | list[int]:
        return self._unpacked[place]

    def __add__(self, ids: Sequence[int]) -> "PackedIds":
        return PackedIds.joined([self, ids if isinstance(ids, PackedIds) else PackedIds.of(ids)])

    def __eq__(self, other: object) -> bool:
        if isinstance(other, PackedIds):
            return self.text == other.text
        return self.as_list() == other

    def __repr__(self) -> str:
        return f"<{self.length} packed ids>"


# Like msgspec.json.encode, for a value that may hold packed ids.
encode_with_ids = msgspec.json.Encoder(enc_hook=PackedIds.as_json).encode
