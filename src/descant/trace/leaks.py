"""Finds a format's markup in text that a client was given to read."""

import re
from collections.abc import Container, Iterator
from functools import lru_cache
from typing import NamedTuple

from descant.formats import CallSpelling, Format
from descant.formats.patterns import literals

_MARKER = re.compile(r'<[^<>\s"]{2,}>?|\[/?[A-Z_]{2,}]')
_CONTROL = r"<\|[^<>|\s]{1,64}\|>"
# A model that shows markup as an example puts it in a code fence or between backticks.
_QUOTED = r"```.*?```|~~~.*?~~~|`[^`\n]+`"
_SHORTEST_HEAD = 5  # characters; a bracket alone does not show that a call was meant


class Leak(NamedTuple):
    marker: str
    at: int  # its place in the text
    opens_call: bool
    precedes_name: bool  # whether it is among the markers that stand before a call's name


class Markup:
    def __init__(self, format: Format) -> None:
        spelt = [*format.literals(), *format.stop]
        self._header = format.header
        self._markers = {marker for literal in spelt for marker in _MARKER.findall(literal)}
        heads = [_head(spelling) for spelling in format.calls]
        self._openers = {marker for head in heads for marker in _MARKER.findall(head)[:1]}
        self._before_name = {marker for head in heads for marker in _MARKER.findall(head)}
        self._bare_heads = [head for head in heads if len(head) >= _SHORTEST_HEAD and not _MARKER.search(head)]
        longest_first = sorted(self._markers, key=len, reverse=True)
        any_marker = "|".join([*map(re.escape, longest_first), _CONTROL])
        self._search = re.compile(f"{_QUOTED}|(?P<marker>{any_marker})", re.DOTALL)

    def leaks(self, text: str, controls: Container[str]) -> Iterator[Leak]:
        """Yield each of the format's markers in a text, and each spelling of a control token."""
        for found in self._search.finditer(text):
            marker = found["marker"]
            if marker in self._markers or marker in controls:
                yield Leak(marker, found.start(), marker in self._openers, marker in self._before_name)

    def begins_bare_call(self, text: str, names: list[str]) -> bool:
        """Say whether a text is the start of a call to one of `names`, in a spelling that has no marker."""
        begun = text.strip()
        calls = [head + name for head in self._bare_heads for name in names]
        return len(begun) >= _SHORTEST_HEAD and any(call.startswith(begun) for call in calls)

    def ends_in_call_header(self, output: str) -> bool:
        """Say whether a turn's output stops inside the header of a message to a tool. That leaves no event at all."""
        header = self._header
        if header is None:
            return False
        last_end = max(output.rfind(end) for end in header.ends)
        message = output[max(last_end, 0) :]
        return header.recipient in message and header.message not in message


@lru_cache(maxsize=16)
def markup_of(format: Format) -> Markup:
    return Markup(format)


def _head(spelling: CallSpelling) -> str:
    """Give the fixed text that comes before a call's name."""
    opener, _ = spelling.wrapper_ends
    before_name = (opener + spelling.call).partition("{name}")[0]
    return "".join(literals(before_name)).lstrip()
