"""Writing a turn in one spelling of a format, and reading it back."""

import json
import re

import pytest

from descant import collect
from descant.formats import write_turn
from descant.formats.patterns import fill, split
from descant.formats.writer import write_calls
from tests.parse.outputs import SPELLINGS, TOOLS
from tests.support.cases import canonical, exactly, parse


def read(format, output, tools=TOOLS, finish="stop", **options):
    """The reply, which must be the same whole and a character or token at a time."""
    events = parse(format, [output], tools, finish, **options)
    singly = parse(format, [output[i : i + 1] for i in range(len(output))], tools, finish, **options)
    assert canonical(singly) == canonical(events)
    return collect(events)


def calls_of(reply):
    """Each call's name, with its arguments if it is whole and its status if not."""
    whole = ("ok", "repaired")
    return [(c.name, json.loads(c.arguments) if c.status in whole else c.status) for c in reply.tool_calls]


class Family:
    """A format, written in one of its spellings."""

    def __init__(self, format, written):
        self.format, self.written, self.spelling = format, written, written.calls[0]
        self.has_messages = bool(format.joiner)
        self.is_raw = self.spelling.syntax in ("tags", "nested")
        self.is_untyped = (self.is_raw and "{type}" not in self.spelling.argument) or self.spelling.quotes_all
        self.wrapper_opener, self.wrapper_closer = self.spelling.wrapper_ends
        self.call_closer = "" if self.spelling.members else split(self.spelling.call, "arguments")[1]
        self.value_closer = split(self.spelling.argument, "value")[1]
        self.reasoning_opener, self.reasoning_closer = split(format.reasoning[0], "reasoning")
        opening = fill(self.wrapper_opener + self.spelling.call.partition("{name}")[0], name="")
        self.is_marked = bool(re.search("[<[][^{\\[]|^\\s*\\w", opening))

    def turn(self, *calls, reasoning="", text=""):
        return write_turn(self.written, reasoning=reasoning, text=text, calls=calls)

    def calls(self, *calls):
        return write_calls(self.spelling, calls)

    def expect(self, output, calls=(), *, reasoning="", text="", statuses=None, **options):
        reply = read(self.format, output, **options)
        found = (reply.reasoning.strip(), reply.content.strip(), exactly(calls_of(reply)))
        assert found == (reasoning.strip(), text.strip(), exactly(calls)), output
        assert not statuses or {call.status for call in reply.tool_calls} <= set(statuses), output
        return reply


FAMILIES = {name: Family(*pair) for name, pair in SPELLINGS.items()}


def each_family(applies=lambda family: True):
    chosen = {name: family for name, family in FAMILIES.items() if applies(family)}
    return pytest.mark.parametrize("family", chosen.values(), ids=chosen)
