"""The short way through a turn.

Most batches are *plain*: they only lengthen the open block, and leave no stage anything to decide. Nearly every token
is read here, at a moment when the processor's caches hold nothing of its stream. So this touches few objects.
"""

import sys

from descant.core import events as ev
from descant.engines import Batch
from descant.parse import Parser
from descant.runner.call_gate import CallGate
from descant.runner.tally import Tally


class PlainReader:
    """It adds to its turn's own lists. `passed` is `parsed` if the turn has no stages."""

    __slots__ = ("_gate", "_ids", "_parsed", "_parser", "_passed", "_room", "_tally", "_traced", "_until", "released")

    def __init__(
        self,
        parser: Parser,
        gate: CallGate | None,
        tally: Tally,
        *,
        ids: list[int],
        parsed: list[ev.Event],
        passed: list[ev.Event],
    ) -> None:
        self.released = 0  # the length of the output when an event last went out
        self._parser = parser
        self._gate = gate
        self._ids = ids
        self._parsed = parsed
        self._passed = passed
        self._tally = tally
        self._traced = tally.steps is not None
        self._until = 0  # the length of output up to which a batch can be plain
        self._room = 0  # the characters that can be added before the gate has something to decide

    def allow(self, most_held: int) -> None:
        """Read batches from now on, but leave it to the turn to find that too many tokens are held."""
        self._until = self.released + most_held
        room = self._gate.room_before_check if self._gate else None
        self._room = sys.maxsize if room is None else room

    def forbid(self) -> None:
        self._until = 0

    def read(self, batch: Batch) -> ev.Delta | None:
        """Read a plain batch that has no ending, and return its delta, which may be empty. Any other is left unread."""
        length = len(self._ids) + len(batch.ids)
        if length > self._until:
            return None
        delta = self._parser.extend_block(batch.ids, self._room)
        if delta is None:
            return None
        self._ids += batch.ids
        if self._traced or batch.cached_tokens or batch.prompt_tokens:
            self._tally.note(batch)
        if not delta.text:
            return delta
        self._parsed.append(delta)
        if type(delta) is ev.ArgumentsDelta and self._gate is not None:
            self._room -= len(delta.text)
            delta = self._gate.extend(delta)
            if not delta.text:
                return delta
        if self._passed is not self._parsed:
            self._passed.append(delta)
        self.released = length
        return delta
