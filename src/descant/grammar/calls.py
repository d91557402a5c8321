"""The calls of a turn, and the markers that would start one."""

from collections.abc import Sequence

from descant.formats import CallSpelling, Format
from descant.formats.patterns import fill, pieces, split
from descant.grammar.markers import Markers
from descant.grammar.nodes import EMPTY, Node, choice, lexeme, repeat, sequence
from descant.grammar.regexes import regex
from descant.grammar.rules import Rules

_BRACKETS = {"json": "{{arguments}}", "gemma": "{{arguments}}", "python": "({arguments})"}
_COUNT = lexeme(regex(r"0|[1-9]\d{0,3}"))
_NUMBERING = {"id": lexeme(regex(r"[a-zA-Z0-9]{9}")), "index": _COUNT, "number": _COUNT}


def first_call(spelling: CallSpelling) -> str:
    """The pattern of a turn's first call, from the start of its wrapper."""
    opener, closer = spelling.wrapper_ends
    # The arguments' brackets join the pattern, so that a trigger such as `[wx(` can reach into them.
    call = fill(spelling.call, arguments=_BRACKETS.get(spelling.syntax, "{arguments}"))
    return opener + call + (closer if spelling.wraps_each else "")


def triggers(format: Format, markers: Markers, names: Sequence[str]) -> list[str]:
    """What opens a call in any spelling that the parser reads. In a series of messages only a new message can."""
    spellings = () if format.joiner else format.calls
    return [_trigger(spelling, markers, name) for spelling in spellings for name in names]


def unwrapped_starts(format: Format, markers: Markers, names: Sequence[str]) -> list[str]:
    """How a call starts when its wrapper is left out. With a declared name, the parser takes that for a call too."""
    spellings = [spelling for spelling in format.calls if pieces(spelling.call)[0].strip()]
    return [_through_name(spelling.call, name) for spelling in spellings for name in names]


def _trigger(spelling: CallSpelling, markers: Markers, name: str) -> str:
    marker = markers.first(first_call(spelling))
    if markers.is_tag(marker):
        return marker
    if any(map(str.isalpha, spelling.wrapper_ends[0])):
        return markers.first(spelling.wrapper)
    # A bare `[` or `{"name": "` is everyday text. Only a tool's name makes it a call.
    return _through_name(first_call(spelling), name)


def _through_name(pattern: str, name: str) -> str:
    before, *rest = pieces(pattern.lstrip())
    return before + name + rest[1][:1] if rest[0] == "name" else before


class Calls:
    """One or more calls in the format's first spelling. `arguments` holds those of each tool that may be called."""

    def __init__(
        self, spelling: CallSpelling, rules: Rules, markers: Markers, arguments: dict[str, Node], *, parallel: bool
    ) -> None:
        self._spelling, self._markers, self._arguments = spelling, markers, arguments
        opener, closer = ("", "") if spelling.wraps_each else spelling.wrapper_ends
        next_call = spelling.separator + first_call(spelling).removeprefix(opener)
        more = repeat(rules.share(self._any_tool(next_call))) if parallel and spelling.parallel else EMPTY
        self._rest = rules.share(sequence(more, markers.spell(closer, name=choice(map(lexeme, arguments)))))

    def at_once(self) -> Node:
        return sequence(self._any_tool(first_call(self._spelling)), self._rest)

    def after_text(self, avoid: tuple[str, ...]) -> Node:
        """Free text that runs into a trigger, and the calls that it opens."""
        pattern = first_call(self._spelling).lstrip()
        options = []
        for trigger, name in {_trigger(self._spelling, self._markers, name): name for name in self._arguments}.items():
            if pattern.startswith(trigger):
                rest = self._any_tool(pattern.removeprefix(trigger))
            else:
                rest = self._one_tool(pattern.replace("{name}", name, 1).removeprefix(trigger), name)
            options.append(sequence(self._markers.until(trigger, avoid), rest))
        return sequence(choice(options), self._rest)

    def _any_tool(self, pattern: str) -> Node:
        shared, own = split(pattern, "name")
        if "{arguments}" in shared:  # a JSON object with the name last
            return choice(self._one_tool(pattern, name) for name in self._arguments)
        tools = choice(self._one_tool("{name}" + own, name) for name in self._arguments)
        return sequence(self._markers.spell(shared, **_NUMBERING), tools)

    def _one_tool(self, pattern: str, name: str) -> Node:
        return self._markers.spell(pattern, name=lexeme(name), arguments=self._arguments[name], **_NUMBERING)
