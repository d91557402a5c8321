"""The way that most tokens take from the engine's socket to the client's.

Waking the generators in between costs more than all the work on a token. So a plain batch (turn.py) goes past them.
That happens only while they wait for the engine with nothing left to send.
"""

import asyncio
from collections.abc import Callable
from typing import TypeAlias

from descant.core.events import Delta
from descant.engines.base import Batch, Offer
from descant.runner.turn import Turn

# Writes frames without waiting, and says whether the client keeps up.
WriteNow: TypeAlias = Callable[[bytes], bool]


class Shortcut:
    """It closes when the client falls behind. Its owner opens it, and closes it before writing anything itself."""

    def __init__(self, encode: Callable[[Delta], bytes], write_now: WriteNow, due: list["Shortcut"]) -> None:
        """`due` is shared by all the shortcuts of an event loop."""
        self.writes = 0
        self._is_open = False
        self._frames = b""
        self._encode = encode
        self._write_now = write_now
        self._due = due

    def open(self) -> None:
        self._is_open = True

    def close(self) -> None:
        self.flush()
        self._is_open = False

    def flush(self) -> None:
        if self._frames:
            self.writes += 1
            self._is_open = self._write_now(self._frames)
            self._frames = b""

    def offer_for(self, turn: Turn) -> Offer:
        encode = self._encode
        due = self._due
        call_soon = asyncio.get_running_loop().call_soon

        def offer(batch: Batch) -> bool:
            if not self._is_open:
                return False
            delta = turn.extend(batch)
            if delta is None:
                return False
            if delta.text:
                self._frames += encode(delta)
                if not due:
                    call_soon(_flush, due)
                due.append(self)
            return True

        return offer


def _flush(due: list[Shortcut]) -> None:
    """Write once all that has arrived is read. A write leaves the processor's caches cold for whatever follows it."""
    while due:
        due.pop().flush()
