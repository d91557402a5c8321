"""The unread text, and the few ways to read it.

Readers are generators. One that needs more text yields, and is resumed when more has been pushed. So each reader is
written as if it had the whole output before it, and none can tell how the output was cut.
"""

import re
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from descant.events import Delta
from descant.parse.marks import Marks
from descant.parse.phrases import Choice, Found, Run

T = TypeVar("T")
Step: TypeAlias = Generator[None, None, T]

_SPACES: Any = re.compile(r"[ \t\r\n]*").match


class Sink(NamedTuple):
    """Where content goes. `delta` makes the event that `write` would lead to, if writing does nothing more."""

    write: Callable[[str], None]
    delta: Callable[[str], Delta] | None = None


class Flow(NamedTuple):
    """A reader is in the middle of a run with nothing held back: more content needs no reader at all."""

    run: Run
    delta: Callable[[str], Delta]


class Recording:
    __slots__ = ("pieces", "start")

    def __init__(self, start: int) -> None:
        self.pieces: list[str] = []
        self.start = start


class Scanner:
    __slots__ = ("_recordings", "flow", "position", "text", "unmark")

    def __init__(self, marks: Marks, text: str = "") -> None:
        self.text = text
        self.position = 0
        self.flow: Flow | None = None
        self.unmark = marks.unmark
        self._recordings: list[Recording] = []

    def push(self, text: str) -> None:
        for recording in self._recordings:
            recording.pieces.append(self.text[recording.start : self.position])
            recording.start = 0
        self.text = self.text[self.position :] + text
        self.position = 0
        self.flow = None

    def peek(self, choice: Choice) -> Step[Found | None]:
        while choice.undecided(self.text, self.position):
            yield
        return choice.match(self.text, self.position)

    def take(self, choice: Choice) -> Step[Found | None]:
        while choice.undecided(self.text, self.position):
            yield
        if found := choice.match(self.text, self.position):
            self.position = found.end
        return found

    def consume(self, found: Found) -> str:
        """Pass what was just found, and give its spelling."""
        self.position = found.end
        return self.unmark(found.text)

    def skip_space(self) -> Step[tuple[str, str]]:
        """Pass whitespace, however long. Gives it and the character after it."""
        pieces = []
        while (end := _SPACES(self.text, self.position).end()) == len(self.text):
            pieces.append(self.text[self.position :])
            self.position = end
            yield
        pieces.append(self.text[self.position : end])
        self.position = end
        return "".join(pieces), self.text[end]

    def copy(self, run: Run, sink: Sink) -> Step[Found]:
        """Write content as it comes, up to the option that ends the run. That option is not consumed."""
        write, delta = sink
        flow = None
        while True:
            text, start = self.text, self.position
            end = run.content(text, start).end()
            if end > start:
                write(self.unmark(text[start:end]))
                self.position = end
                if delta and not flow and not self._recordings:
                    flow = Flow(run, delta)
            if end == len(text):
                self.flow = flow
            elif not run.undecided(text, end) and (found := run.match(text, end)):
                return found
            yield

    def record(self) -> None:
        """Start to keep what is consumed. Recordings nest."""
        self._recordings.append(Recording(self.position))

    def recorded(self) -> str:
        """End the latest recording, and give what it kept, marks included."""
        recording = self._recordings.pop()
        return "".join(recording.pieces) + self.text[recording.start : self.position]

    def unread(self, consumed: str) -> None:
        """Step back over the text that was consumed last. Not for use while recording."""
        if len(consumed) <= self.position:
            self.position -= len(consumed)
        else:
            self.text, self.position = consumed + self.text[self.position :], 0


def finish(step: Step[T]) -> T:
    """Run a reader whose scanner already holds the end of the text, so that it never waits."""
    try:
        next(step)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a reader waited for text after the end")
