"""Outputs with one slip in a call's markup, and what the parser makes of them."""

import json
import re
from functools import cache

from descant import collect
from descant.core.tool_shapes import read_tools
from tests.support.cases import exactly, parse

_TAG = re.compile(r"<[^<>]+>|\[/?[A-Z_]+\]")
_PLACEHOLDER = re.compile(r"\\\{\w+\\\}")
SLIPS = {
    "dropped": lambda tag: "",
    "no first character": lambda tag: tag[1:],
    "no last character": lambda tag: tag[:-1],
    "twice": lambda tag: tag * 2,
}


@cache
def tags_of(format):
    """A regex for the tags of a format's calls."""
    patterns = [text for call in format.calls for text in (call.wrapper, call.call, call.argument, call.quote)]
    tags = {tag for pattern in patterns for tag in _TAG.findall(pattern)}
    return re.compile("|".join(_PLACEHOLDER.sub(r"[^<>\\n]*", re.escape(tag)) for tag in sorted(tags)) or "(?!)")


def slipped(format, output):
    """Yield each slip's name and tag, with the output that it gives."""
    for tag in tags_of(format).finditer(output):
        for name, slip in SLIPS.items():
            yield name, tag[0], output[: tag.start()] + slip(tag[0]) + output[tag.end() :]


def verdict(format, output, tools, meant, **options):
    """Say whether the `meant` names and arguments are recovered, some are openly lost, or a runnable call is wrong."""
    calls = collect(parse(format, [output], tools, **options)).tool_calls
    declared = {tool.name for tool in read_tools(tools)}
    usable = [call for call in calls if call.status in ("ok", "repaired") and call.name in declared]
    got = [(call.name, exactly(json.loads(call.arguments))) for call in usable]
    wanted = [(name, exactly(arguments)) for name, arguments in meant]
    if any(got.count(call) > wanted.count(call) for call in got):
        return "wrong"
    return "recovered" if got == wanted and usable == list(calls) else "lost"
