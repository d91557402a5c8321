"""The unread text, and the few ways to read it.

Readers are generators. One that needs more text yields, and is resumed when more has been pushed. So each reader is
written as if it had the whole output before it, and none can tell how the output was cut.
"""

import re
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from descant.parse.flow import Flow, Flows, MakeDelta
from descant.parse.marks import CUT, Marks
from descant.parse.phrases import Choice, Found, Phrase, Run

T = TypeVar("T")
Step: TypeAlias = Generator[None, None, T]

TEXT_FLOWS = Flows(Marks(), capacity=10_000)  # for parsers without a vocabulary
_SPACES: Any = re.compile(r"[ \t\r\n]*").match


class Sink(NamedTuple):
    """Where content goes. `delta` makes the event that `write` would lead to, if writing does nothing more."""

    write: Callable[[str], None]
    delta: MakeDelta | None = None


DISCARD = Sink(lambda text: None)


class Recording:
    __slots__ = ("pieces", "start")

    def __init__(self, start: int) -> None:
        self.pieces: list[str] = []
        self.start = start


class Scanner:
    __slots__ = ("_flows", "_recordings", "flow", "position", "text", "unmark")

    def __init__(self, flows: Flows = TEXT_FLOWS, text: str = "") -> None:
        self.text = text
        self.position = 0
        self.flow: Flow | None = None  # while there is one, it has the unread text
        self.unmark = flows.unmark
        self._flows = flows
        self._recordings: list[Recording] = []

    def push(self, text: str) -> None:
        for recording in self._recordings:
            recording.pieces.append(self.text[recording.start : self.position])
            recording.start = 0
        self.text = (self.flow.held if self.flow else self.text[self.position :]) + text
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

    def pass_if_cut(self, phrase: Phrase) -> bool:
        """Pass the start of a phrase in which the token limit fell. The phrase must have been waited for."""
        end = len(self.text) - 1
        if cut := self.text.endswith(CUT) and bool(re.fullmatch(phrase.unfinished, self.text[self.position : end])):
            self.position = end
        return cut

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
        begun = False  # the first content may have to open its block
        while True:
            text, start = self.text, self.position
            end, found = run.scan(text, start)
            if end > start:
                write(self.unmark(text[start:end]))
                self.position, begun = end, True
            if found:
                return found
            if begun and delta and not self._recordings:
                self.flow = self._flows.at(run, delta, text[end:])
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
