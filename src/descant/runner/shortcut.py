"""The way that most tokens take from the engine's socket to the client's.

Waking the generators in between costs more than all the work on a token. So a plain batch (plain.py) goes past them.
That happens only while they wait for the engine with nothing left to send.
"""

import asyncio
from collections.abc import Callable
from typing import TypeAlias

from descant.core.events import Delta
from descant.engines import Batch
from descant.runner.plain import PlainReader

# Writes frames without waiting, and says whether the client keeps up.
WriteNow: TypeAlias = Callable[[bytes], bool]


class Shortcut:
    """It closes when the client falls behind. Its owner opens it, and closes it before writing anything itself."""

    __slots__ = ("_due", "_encode", "_frames", "_write_now", "is_open", "reader", "writes")

    reader: PlainReader  # of the turn that is under way

    def __init__(self, encode: Callable[[Delta], bytes], write_now: WriteNow, due: list["Shortcut"]) -> None:
        """`due` is shared by all the shortcuts of an event loop, and lists those that have frames to write."""
        self.writes = 0
        self.is_open = False
        self._frames = b""
        self._encode = encode
        self._write_now = write_now
        self._due = due

    def open(self) -> None:
        self.is_open = True

    def close(self) -> None:
        self.flush()
        self.is_open = False

    def offer(self, batch: Batch) -> bool:
        if not self.is_open:
            return False
        delta = self.reader.read(batch)
        if delta is None:
            return False
        if delta.text:
            self._frames += self._encode(delta)
            if not self._due:
                asyncio.get_running_loop().call_soon(_flush_all, self._due)
            self._due.append(self)
        return True

    def flush(self) -> None:
        frames = self._frames
        if frames:
            self._frames = b""
            self.writes += 1
            self.is_open = self._write_now(frames)


def _flush_all(due: list[Shortcut]) -> None:
    """Write once all that has arrived is read. Each kind of work is quicker for many streams in a row."""
    shortcuts = due.copy()
    due.clear()
    for shortcut in shortcuts:
        shortcut.flush()
