"""The one shortcut. In the middle of plain content, what more text leads to depends on nothing but that text.

So the readers need not be woken for it, and the answer for a token can be remembered for every later turn.
"""

from collections.abc import Callable
from typing import TypeAlias

from descant.events import Delta
from descant.parse.marks import Marks
from descant.parse.phrases import Run

MakeDelta: TypeAlias = Callable[[str], Delta]
Passage: TypeAlias = tuple[tuple[Delta, ...], "Flow"]

_CAPACITY = 200_000  # flows and passages together: about 50 MB when full


class Flow:
    """A place in a run: where its content goes, and the text that may yet prove to be the start of a marker."""

    __slots__ = ("delta", "held", "passages", "run")

    def __init__(self, run: Run, delta: MakeDelta, held: str) -> None:
        self.run, self.delta, self.held = run, delta, held
        self.passages: dict[int, Passage] = {}  # by token id


class Flows:
    """The flows of one vocabulary, shared by its parsers. When there are too many, all are forgotten."""

    def __init__(self, marks: Marks, capacity: int = _CAPACITY) -> None:
        self.unmark = marks.unmark
        self._known: dict[tuple[Run, MakeDelta, str], Flow] = {}
        self._capacity = self._room = capacity

    def at(self, run: Run, delta: MakeDelta, held: str) -> Flow:
        flow = self._known.get(key := (run, delta, held))
        if flow is None:
            self._spend(1 + len(held) // 32)
            flow = self._known[key] = Flow(run, delta, held)
        return flow

    def follow(self, flow: Flow, text: str, token: int | None = None) -> Passage | None:
        """The events for `text` and the flow after it, or None if the run ends in it."""
        text = flow.held + text
        end, found = flow.run.scan(text, 0)
        if found:
            return None
        events = (flow.delta(self.unmark(text[:end])),) if end else ()
        passage = events, self.at(flow.run, flow.delta, text[end:])
        if token is not None:
            self._spend(1)
            flow.passages[token] = passage
        return passage

    def forget(self) -> None:
        known, self._known, self._room = self._known, {}, self._capacity
        for flow in list(known.values()):
            flow.passages.clear()

    def _spend(self, room: int) -> None:
        self._room -= room
        if self._room < 0:
            self.forget()
