"""What each token id stands for. The parser, the grammars and the engines need no more of a vocabulary than this."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from descant.errors import ModelError


@dataclass(frozen=True, eq=False)
class TokenTable:
    pieces: Sequence[bytes]  # by id; a control token's piece is its spelling
    controls: Mapping[str, int]  # spelling to id
    stop_ids: frozenset[int]
    reasoning_opener: Sequence[int] = ()  # the ids with which the model starts to reason
    special_ids: frozenset[int] = frozenset()  # the control tokens that engines, too, tell from their spelling
    bos_ids: Sequence[int] = ()  # the token that begins a text, if the vocabulary has one

    def decode(self, ids: Sequence[int]) -> str:
        data = bytearray()
        for token in ids:
            data += self.pieces[token]
        return data.decode(errors="replace")

    @cached_property
    def ordinary_ids(self) -> Mapping[bytes, int]:
        """The id of each piece that is not a control token."""
        controls = set(self.controls.values())
        return {piece: token for token, piece in enumerate(self.pieces) if piece and token not in controls}

    @cached_property
    def piece_lengths(self) -> Sequence[int]:
        """By id. They lie close together in memory, which the pieces do not."""
        return array("I", map(len, self.pieces))

    @cached_property
    def longest_piece(self) -> int:
        return max(map(len, self.pieces), default=1)

    def spell(self, data: bytes) -> list[int]:
        """Ordinary ids that decode to exactly `data`. Longest piece first, so not always the tokenizer's own choice."""
        if not data:
            return []  # without making the table, which takes 10 MB
        known, ids, start = self.ordinary_ids, [], 0
        while start < len(data):
            ends = range(min(len(data), start + _LONGEST_PIECE), start, -1)
            end = next((end for end in ends if data[start:end] in known), None)
            if end is None:
                raise ModelError(f"the vocabulary has no token for the byte {data[start]:#04x}")
            ids.append(known[data[start:end]])
            start = end
        return ids


_LONGEST_PIECE = 32

Dialect: TypeAlias = Literal["lark", "gbnf", "structural_tag", "json_schema"]


@dataclass(frozen=True)
class Constraint:
    """Which tokens may come next, in a language that an engine reads. `json_schema` can only bind a whole reply."""

    dialect: Dialect
    source: str
