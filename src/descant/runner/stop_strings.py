"""Ends a turn at a request's stop string. Only visible text is searched, so none can cut a call."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import lru_cache

from descant.core import events as ev


class _Search:
    """Looks for strings by bisection, so that a character of text is compared with only a few of them."""

    def __init__(self, strings: tuple[str, ...]) -> None:
        self._strings = sorted(strings)
        self._longest = max(map(len, strings))
        self._first_characters = frozenset(string[0] for string in strings)
        self._last_characters = frozenset(string[-1] for string in strings)
        # A string that ends in another is left out. Then a reversed text can only start with the one sorted before it.
        self._reversed: list[str] = []
        for backwards in sorted(string[::-1] for string in strings):
            if not self._reversed or not backwards.startswith(self._reversed[-1]):
                self._reversed.append(backwards)

    def first_match(self, text: str, searched: int) -> tuple[int, str] | None:
        """Find the string that is complete first, and where it starts. None lies in the first `searched` characters."""
        for end, character in enumerate(text[searched:], searched + 1):
            if character in self._last_characters and self._one_ends_at(text, end):
                longest = max((string for string in self._strings if text.endswith(string, 0, end)), key=len)
                return end - len(longest), longest
        return None

    def safe_length(self, text: str) -> int:
        """Count the characters at the front of the text that cannot be the start of a string."""
        for start in range(max(len(text) - self._longest + 1, 0), len(text)):
            if text[start] in self._first_characters and self._one_starts_with(text[start:]):
                return start
        return len(text)

    def _one_ends_at(self, text: str, end: int) -> bool:
        backwards = text[max(end - self._longest, 0) : end][::-1]
        place = bisect_right(self._reversed, backwards)
        return place > 0 and backwards.startswith(self._reversed[place - 1])

    def _one_starts_with(self, tail: str) -> bool:
        place = bisect_left(self._strings, tail)
        return place < len(self._strings) and self._strings[place].startswith(tail)


_search_for = lru_cache(maxsize=16)(_Search)  # so that the choices of a request share one


class StopStrings:
    """None of the strings may be empty."""

    def __init__(self, strings: Sequence[str]) -> None:
        self._search = _search_for(tuple(strings))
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
                    found = self._search.first_match(text, len(self._held))
                    if found:
                        start, string = found
                        passed += self._close(text[:start], ev.TextEnd())
                        return [*passed, ev.Finish("stop", None, string)]
                    safe = self._search.safe_length(text)
                    passed += self._write(text[:safe])
                    self._held = text[safe:]
                case ev.TextEnd():
                    passed += self._close(self._held, event)
                case _:
                    passed.append(event)
        return passed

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
