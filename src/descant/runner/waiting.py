"""Foresees what can make a turn slow to read a batch: a check in a helper process, or the parser's patterns for a tool.

Such a batch is read off the event loop.
"""

import math
from collections.abc import Sequence

from descant.core.conversation import Conversation
from descant.core.schema import Schema
from descant.core.tokens import TokenTable
from descant.grammar import longest_quick, weight_of

_ESCAPED = 6  # the most characters that one byte of output becomes in JSON
_QUICK_KEYS = 200  # characters in all the names of a tool's arguments
_LOOSENED = 2  # the most by which a schema grows in loose_schemas.py


class CheckCost:
    """What it could cost to check all that a turn has written, against the heaviest of its request's schemas."""

    def __init__(self, conversation: Conversation, tokens: TokenTable) -> None:
        self._lengths = tokens.piece_lengths
        self._weight = _LOOSENED * _heaviest(conversation)
        self._room = longest_quick(self._weight)  # characters
        self._longest_token = _ESCAPED * tokens.longest_piece
        self._measured = 0  # tokens
        self.surely_quick = 0  # up to this many tokens, whichever come, `is_quick` need not be asked

    def length_of(self, ids: Sequence[int]) -> int:
        """The most characters that these ids can add to a call's arguments."""
        return _ESCAPED * sum(map(self._lengths.__getitem__, ids))

    def is_quick(self, output_ids: list[int], next_ids: Sequence[int]) -> bool:
        if not self._weight:
            return True
        if self._room < 0:
            return False
        self._room -= self.length_of(output_ids[self._measured :])
        self._measured = len(output_ids)
        self.surely_quick = self._measured + self._room // self._longest_token
        return self.length_of(next_ids) <= self._room


def has_slow_patterns(conversation: Conversation) -> bool:
    """When an argument's name is not as declared, the parser compiles patterns for all that are."""
    return any(sum(map(len, Schema(tool.parameters).keys())) > _QUICK_KEYS for tool in conversation.tools)


def _heaviest(conversation: Conversation) -> float:
    schemas = []
    if conversation.answer_schema is not None:
        schemas.append(conversation.answer_schema)
    for tool in conversation.tools:
        if tool.input_grammar:
            return math.inf
        if tool.strict or conversation.call_checks == "retry":
            schemas.append(tool.parameters)
    return max(map(weight_of, schemas), default=0)
