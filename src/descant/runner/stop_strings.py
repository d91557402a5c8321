"""Ends a turn at a request's stop string. Only visible text is searched, so none can cut a call."""

from bisect import bisect_left
from collections.abc import Sequence

from descant.core import events as ev


class StopStrings:
    def __init__(self, strings: Sequence[str]) -> None:
        self._strings = sorted(strings)
        self._longest = max(map(len, strings))
        self._held = ""
        self._opened = False

    def __call__(self, events: list[ev.Event]) -> list[ev.Event]:
        passed: list[ev.Event] = []
        for event in events:
            match event:
                case ev.TextStart():
                    self._opened = False  # a block that starts with a stop string is never opened
                case ev.TextDelta():
                    text = self._held + event.text
                    found = self._first_match(text)
                    if found:
                        start, string = found
                        passed += self._close(text[:start], ev.TextEnd())
                        return [*passed, ev.Finish("stop", None, string)]
                    safe = self._safe_length(text)
                    passed += self._write(text[:safe])
                    self._held = text[safe:]
                case ev.TextEnd():
                    passed += self._close(self._held, event)
                case _:
                    passed.append(event)
        return passed

    def _first_match(self, text: str) -> tuple[int, str] | None:
        """Find the stop string that is complete first, and where it starts."""
        matches = [(text.find(string), string) for string in self._strings if string in text]
        return min(matches, key=lambda match: (match[0] + len(match[1]), match[0]), default=None)

    def _safe_length(self, text: str) -> int:
        """Count the characters at the front of the text that cannot be the start of a stop string."""
        for start in range(max(len(text) - self._longest + 1, 0), len(text)):
            tail = text[start:]
            place = bisect_left(self._strings, tail)  # of the first string that could begin with it
            if place < len(self._strings) and self._strings[place].startswith(tail):
                return start
        return len(text)

    def _write(self, text: str) -> list[ev.Event]:
        if not text:
            return []
        if self._opened:
            return [ev.TextDelta(text)]
        self._opened = True
        return [ev.TextStart(), ev.TextDelta(text)]

    def _close(self, text: str, end: ev.TextEnd) -> list[ev.Event]:
        self._held = ""
        written = self._write(text)
        return [*written, end] if self._opened else []
