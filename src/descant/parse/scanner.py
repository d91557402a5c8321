"""The unread text, and the few ways to read it.

Readers are generators. One that needs more text yields, and is resumed when more has been pushed. So each reader is
written as if it had the whole output before it, and none can tell how the output was cut.
"""

import re
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeAlias, TypeVar

from msgspec import Struct

from descant.core.surrogates import TRUNCATED
from descant.parse.choices import Alternatives, Found, TextUntil
from descant.parse.flow import Flow, Flows, MakeDelta
from descant.parse.marks import ParserMarks
from descant.parse.phrases import Phrase

T = TypeVar("T")
Step: TypeAlias = Generator[None, None, T]

TEXT_FLOWS = Flows(ParserMarks(), capacity=10_000)  # for parsers without a vocabulary
_WINDOW = 4096  # characters
_SPACE = " \t\r\n"
_SPACES: Any = re.compile(f"[{_SPACE}]*").match


class Sink(Struct, frozen=True):
    """Where content goes. `delta` makes the event that `write` would lead to, if writing does nothing more."""

    write: Callable[[str], None]
    delta: MakeDelta | None = None
    backwards: Callable[[], Iterable[str]] = tuple  # the pieces of content so far, where they are kept, last first

    def written(self) -> str:
        return "".join(reversed(list(self.backwards())))

    def tail(self, length: int) -> str:
        """Give the end of the content, at a cost that does not grow with the rest."""
        tail = ""
        for piece in self.backwards():
            tail = piece[-length:] + tail
            if len(tail) >= length:
                break
        return tail[-length:]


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

    def peek(self, choice: Alternatives, *, consume: bool = False) -> Step[Found | None]:
        while True:
            _, decided, found = choice.look(self.text, self.position)
            if decided:
                if consume and found:
                    self.position += len(found.text)
                return found
            self.flow = self._flows.at(choice, None, self.text[self.position :])
            yield

    def take(self, choice: Alternatives) -> Step[Found | None]:
        return self.peek(choice, consume=True)

    def consume(self, found: Found) -> None:
        """Pass what was just found."""
        self.position += len(found.text)

    def spell(self, found: Found) -> str:
        """Pass what was just found, and give its spelling."""
        self.position += len(found.text)
        return self.unmark(found.text)

    def pass_if_cut(self, phrase: Phrase) -> bool:
        """Pass the start of a phrase in which the token limit fell. The phrase must have been waited for."""
        end = len(self.text) - 1
        if not self.text.endswith(TRUNCATED):
            return False
        if not re.compile(phrase.unfinished).fullmatch(self.text, self.position, end):
            return False
        self.position = end
        return True

    def next_char(self) -> Step[str]:
        while self.position == len(self.text):
            yield
        return self.text[self.position]

    def skip_space(self) -> Step[tuple[str, str]]:
        """Pass whitespace, however long. Gives it and the character after it."""
        if (char := self.text[self.position : self.position + 1]) not in _SPACE:
            return "", char
        pieces = []
        while (end := _SPACES(self.text, self.position).end()) == len(self.text):
            pieces.append(self.text[self.position :])
            self.position = end
            yield
        pieces.append(self.text[self.position : end])
        self.position = end
        return "".join(pieces), self.text[end]

    def copy(self, run: TextUntil, sink: Sink) -> Step[Found]:
        """Write content as it comes, up to the option that ends the run. That option is not consumed."""
        delta = None  # the first content may have to open its block
        while True:
            early_content = self._content_in_window(run)
            if early_content:
                content, found = early_content, None
            else:
                content, _, found = run.look(self.text, self.position)
            if content:
                sink.write(self.unmark(content))
                self.position += len(content)
                delta = None if self._recordings else sink.delta
            if found:
                return found
            if not early_content:
                self.flow = self._flows.at(run, delta, self.text[self.position :])
                yield

    def _content_in_window(self, run: TextUntil) -> str:
        """Read long text as if it came in pieces. One search of all of it would hold the GIL, and take much memory."""
        if len(self.text) - self.position <= _WINDOW:
            return ""
        content, _, _ = run.look_afresh(self.text[self.position : self.position + _WINDOW])
        return content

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
