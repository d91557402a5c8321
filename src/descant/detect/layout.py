"""Laying a declared spelling over a template's calls, to see whether it fits and with which whitespace."""

import re

from msgspec.structs import replace

from descant.detect import markers as m
from descant.detect.probes import ARGUMENTS, NAMES
from descant.formats import CallSpelling
from descant.formats.patterns import pieces, split

_HOLES = {"id": r"[\w.:-]+", "index": r"\d+", "number": r"\d+", "type": r"\w+"}
# Only the outline, so that a template that misquotes its values still fits.
_OUTLINES = {"json": r"\{[^{}]*\}", "python": r"\([^()]*\)", "gemma": r"\{\w+:[^{}]*\}"}


class _Mismatch(Exception):
    pass


class _Reader:
    """Reads patterns off a text, and hands each back with the whitespace that the text has."""

    def __init__(self, text: str) -> None:
        self.rest = text

    def read(self, pattern: str, **holes: str) -> str:
        laid = ""
        parts = pieces(pattern)
        for literal, hole in zip(parts[::2], [*parts[1::2], ""], strict=True):
            laid += self._literal(literal)
            if hole:
                laid += f"{self.space()}{{{hole}}}"
                self.match(holes.get(hole) or _HOLES[hole])
        return m.drop_leaked_indent(laid)

    def space(self) -> str:
        return m.drop_leaked_indent(self.match(r"\s*"))

    def match(self, regex: str) -> str:
        if not (found := re.match(regex, self.rest)):
            raise _Mismatch
        self.rest = self.rest[found.end() :]
        return found[0]

    def _literal(self, literal: str) -> str:
        if (end := m.skip(self.rest, literal)) is None:
            raise _Mismatch
        laid, self.rest = self.rest[:end], self.rest[end:]
        return laid


def lay_out(spelling: CallSpelling, text: str, *, parallel: bool) -> tuple[CallSpelling, str] | None:
    """The spelling with the layout of `text`, which begins with the probes' calls, and what follows those."""
    opener, closer = spelling.wrapper_ends
    if spelling.syntax == "gemma" and spelling.quote not in text:
        return None
    reader = _Reader(text.lstrip())
    try:
        laid_opener = reader.read(opener, name=NAMES[0]) + reader.space()
        call, argument = _read_call(reader, spelling, NAMES[0])
        laid_closer = reader.read(closer, name=NAMES[0]) if spelling.wraps_each else ""
        separator = _read_second_call(reader, spelling) if parallel else spelling.separator
        laid_closer = laid_closer or (reader.read(closer, name=NAMES[0]) if closer else "")
    except _Mismatch:
        return None
    # A space that opens a declared spelling is part of it, as in ` to=`.
    space = m.leading_space(opener or spelling.call)
    wrapper = (space if opener else "") + laid_opener + ("{call}" if spelling.wraps_each else "{calls}") + laid_closer
    call = call if opener else space + call
    separator = separator.removesuffix(space) if spelling.wraps_each or not opener else separator
    laid = replace(spelling, wrapper=wrapper, call=call, argument=argument, separator=separator, parallel=parallel)
    return laid, reader.rest


def _read_second_call(reader: _Reader, spelling: CallSpelling) -> str:
    separator = reader.read(spelling.separator) + reader.space()
    opener, closer = spelling.wrapper_ends if spelling.wraps_each else ("", "")
    reader.read(opener, name=NAMES[1])
    _read_call(reader, spelling, NAMES[1])
    reader.read(closer, name=NAMES[1])
    return separator


def _read_call(reader: _Reader, spelling: CallSpelling, name: str) -> tuple[str, str]:
    """The `call` and the `argument`, as laid out."""
    if not spelling.argument:
        return reader.read(spelling.call, name=name, arguments=_OUTLINES[spelling.syntax]), ""
    before, after = split(spelling.call, "arguments")
    head = reader.read(before, name=name) + reader.space()
    arguments = [
        reader.read(spelling.argument, key=key, value=value) + reader.space() for key, value in ARGUMENTS.items()
    ]
    if _framing(arguments[0]) != _framing(spelling.argument):
        raise _Mismatch
    between, last = map(m.trailing_space, arguments)
    indent = between.rpartition("\n")[2] if "\n" in between else ""
    tail = last.removeprefix(between.removesuffix(indent)) if after.strip() else ""
    call = head.removesuffix(indent) + "{arguments}" + tail + reader.read(after, name=name)
    return call, indent + arguments[0].removesuffix(indent)


def _framing(argument: str) -> tuple[str, str]:
    """The whitespace beside a value, which is no mere layout: where it is not declared it is data."""
    before, after = split(argument, "value")
    return m.trailing_space(before), m.leading_space(after)
