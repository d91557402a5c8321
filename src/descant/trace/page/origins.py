"""Which tokens each event came from.

The parser holds tokens back and rewrites arguments, and keeps no map, which would cost every request. So the text of
each event is looked for here among the tokens that were still unaccounted for when it appeared.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

from descant.core import events as ev
from descant.trace.passage import STARTS

Role = Literal["reasoning", "text", "name", "arguments", "markup", "held", "unread"]

_ROLES: dict[type, Role] = {ev.ReasoningDelta: "reasoning", ev.TextDelta: "text", ev.ArgumentsDelta: "arguments"}
_BETWEEN_QUOTES = re.compile(r'(?:[^"\\]|\\.)+', re.DOTALL)
_WORD = re.compile(r"[\w.+-]+")
_MOST_MARKUP = 1024  # characters between two pieces of content; this keeps the search linear


class Origin(NamedTuple):
    role: Role
    block: int | None = None
    released_by: int | None = None  # the token on which its event appeared; one past the last for the finish
    start: int = 0  # the characters of its block's text that it spells
    stop: int = 0


def origins(texts: Sequence[str], controls: Sequence[bool], released: Sequence[list[ev.Event]]) -> list[Origin]:
    """Find each token's origin. `released` has the events of each token, and then those of any finish."""
    search = _Search(texts, controls)
    block = -1
    length = 0
    call_ended = -1
    for token, events in enumerate(released):
        sought = []
        for event in events:
            if isinstance(event, STARTS):
                block += 1
                length = 0
            if isinstance(event, ev.CallStart):
                sought.append((event.name, Origin("name", block, token)))
            elif isinstance(event, ev.Delta):
                sought.append((event.text, Origin(_ROLES[type(event)], block, token, length, length + len(event.text))))
                length += len(event.text)
        search.place(sought, token)
        if events and isinstance(events[-1], ev.CallEnd):
            call_ended = token
    finished = len(released) > len(texts)
    return search.result(finished=finished or call_ended == len(texts) - 1)


class _Search:
    def __init__(self, texts: Sequence[str], controls: Sequence[bool]) -> None:
        self._text = "".join(texts)
        self._controls = controls
        self._starts = [0, *accumulate(map(len, texts))]
        self._found: list[Origin | None] = [None] * len(texts)
        self._settled = 0  # all text before this is accounted for
        # The stretch of text that the present events can come from, and where in it the search now ends.
        self._low = 0
        self._high = 0
        self._limit = 0

    def place(self, sought: list[tuple[str, Origin]], token: int) -> None:
        """Place a token's events, the last first, since content is nearer to the end than markup that looks like it."""
        self._low = self._settled
        self._high = self._starts[min(token + 1, len(self._found))]
        self._limit = self._high
        for text, origin in reversed(sought):
            if origin.role != "name":
                self._claim_delta(text, origin)
            elif not self._claim(text, origin):  # it may come after its arguments
                self._limit = self._high
                self._claim(text, origin)

    def result(self, *, finished: bool) -> list[Origin]:
        found = self._found
        for token in reversed(range(len(found) - 1)):
            if self._starts[token] == self._starts[token + 1] and not self._controls[token]:
                found[token] = found[token + 1]  # the first bytes of a character
        result = []
        for origin, start in zip(found, self._starts, strict=False):
            if origin:
                result.append(origin)
            elif finished or start < self._settled:
                result.append(Origin("markup"))
            else:
                result.append(Origin("held"))
        return result

    def _claim_delta(self, text: str, origin: Origin) -> None:
        if self._claim(text, origin):
            return
        for fragment, start, stop in reversed(list(_fragments(text))):
            part = origin._replace(start=origin.start + start, stop=origin.start + stop)
            if not self._claim(fragment, part):
                for word in reversed(_WORD.findall(fragment)):
                    self._claim(word, part)

    def _claim(self, text: str, origin: Origin) -> bool:
        """Give `origin` to the tokens that spell `text`, and say whether any were found."""
        if not text:
            return False
        start = self._find(text)
        if start < 0:
            return False
        end = start + len(text)
        for token in range(self._token_at(start), self._token_at(end - 1) + 1):
            share = origin
            if origin.stop - origin.start == len(text):  # spelt as it stands, so each token's own part is known
                shift = origin.start - start
                low = max(self._starts[token], start)
                high = min(self._starts[token + 1], end)
                share = origin._replace(start=low + shift, stop=high + shift)
            self._found[token] = _joined(self._found[token], share)
        self._settled = max(self._settled, end)
        self._limit = start
        return True

    def _find(self, text: str) -> int:
        """Find the last match that cuts no word and no control token, or else the last."""
        low = max(self._low, self._limit - len(text) - _MOST_MARKUP)
        last = self._text.rfind(text, low, self._limit)
        start = last
        while start >= 0:
            if self._is_edge(start) and self._is_edge(start + len(text)):
                return start
            start = self._text.rfind(text, low, start + len(text) - 1)
        return last

    def _is_edge(self, place: int) -> bool:
        if place in (self._low, self._high):
            return True
        token = self._token_at(place)
        if self._controls[token]:
            return place == self._starts[token]
        return not self._text[place - 1 : place + 1].isalnum()

    def _token_at(self, place: int) -> int:
        return bisect_right(self._starts, place) - 1


def _joined(earlier: Origin | None, origin: Origin) -> Origin:
    """A token keeps the first role that it is given, but may spell more than one delta of that block."""
    if earlier is None:
        return origin
    if (earlier.role, earlier.block) != (origin.role, origin.block):
        return earlier
    return earlier._replace(start=min(earlier.start, origin.start), stop=max(earlier.stop, origin.stop))


def _fragments(arguments: str) -> Iterator[tuple[str, int, int]]:
    """Yield the keys and values in a piece of JSON, as a model writes them without escapes, each with its place."""
    parts = list(_BETWEEN_QUOTES.finditer(arguments))
    for part in parts:
        if len(parts) == 1 or part[0].strip(" {}[],:"):
            try:
                yield json.loads(f'"{part[0]}"', strict=False), *part.span()
            except ValueError:
                yield part[0], *part.span()
