"""Sets of characters, and regular expressions read into nodes.

Engines differ in the regex syntax they take, and GBNF takes none, so no client's pattern is passed on as it came.
"""

import importlib
import re
from collections.abc import Iterable
from os.path import commonprefix
from typing import Any

from descant.grammar.nodes import (
    EMPTY,
    NOTHING,
    Chars,
    Choice,
    Literal,
    Node,
    Repeat,
    Sequence,
    can_be_empty,
    choice,
    repeat,
    sequence,
)

# The standard library's own reader of patterns. It has no type stubs.
_PARSER: Any = importlib.import_module("re._parser")

LAST_CHAR = 0x10FFFF
ANY_CHAR = Chars(((0, 0xD7FF), (0xE000, LAST_CHAR)))

_MAX_PATTERN = 4096
_MAX_UNROLLED = 8192
# Nested classes and set operations, which Python would misread.
_FOREIGN_SYNTAX = re.compile(r"(?<!\\)\[\^?\[|\[:\w+:\]|(?<!\\)\[[^\]]*(?:&&|--|~~|\|\|)")
_CATEGORIES = {"DIGIT": ((48, 57),), "SPACE": ((9, 13), (32, 32)), "WORD": ((48, 57), (65, 90), (95, 95), (97, 122))}


def points(characters: Iterable[str]) -> list[tuple[int, int]]:
    return [(ord(character), ord(character)) for character in characters]


def without(chars: Chars, removed: Iterable[tuple[int, int]]) -> Chars:
    ranges = list(chars.ranges)
    for first, last in removed:
        halves = (half for low, high in ranges for half in ((low, min(high, first - 1)), (max(low, last + 1), high)))
        ranges = [(low, high) for low, high in halves if low <= high]
    return Chars(tuple(ranges))


def one_of(chars: Chars) -> Node:
    return chars if chars.ranges else NOTHING


def holds(chars: Chars, character: str) -> bool:
    return any(low <= ord(character) <= high for low, high in chars.ranges)


def any_word(words: Iterable[str]) -> Node:
    """A choice with common beginnings taken out, since llama.cpp and xgrammar follow every option side by side."""
    groups: dict[str, list[str]] = {}
    for word in dict.fromkeys(words):
        groups.setdefault(word[:1], []).append(word)
    options = []
    for group in groups.values():
        start = commonprefix(group)  # noqa: RUF071 (these are not paths)
        options.append(sequence(start, any_word(word[len(start) :] for word in group) if group[1:] else EMPTY))
    return choice(options)


def regex(pattern: str) -> Node:
    """A pattern of our own, which matches as a whole."""
    return _Reader().read(_PARSER.parse(pattern), 0, 0)


def client_regex(pattern: str, *, anchored: bool) -> Node | None:
    """What a pattern matches, with look-arounds and word boundaries left out. None if it cannot be read."""
    if len(pattern) > _MAX_PATTERN or _FOREIGN_SYNTAX.search(pattern):
        return None
    reader = _Reader()
    try:
        parsed = _PARSER.parse(re.sub(r"\(\?<\w+>", "(", pattern))
        body = reader.read(parsed, parsed.state.flags, 0)
    except (re.error, OverflowError, RecursionError, _UnreadableError):
        return None
    if is_too_large(body):
        return None
    before, after = (EMPTY if anchored or end in reader.anchors else repeat(ANY_CHAR) for end in ("BEGINNING", "END"))
    return sequence(before, body, after)


def is_too_large(node: Node) -> bool:
    """Engines unroll counted repeats, and nested counts multiply."""
    return _unrolled_size(node) > _MAX_UNROLLED


class _UnreadableError(Exception):
    pass


class _Reader:
    _MAX_DEPTH = 40

    def __init__(self) -> None:
        self.anchors: set[str] = set()

    def read(self, items: Any, flags: int, depth: int) -> Node:
        if depth > self._MAX_DEPTH:
            raise _UnreadableError
        return sequence(*(self._item(str(operator), operand, flags, depth + 1) for operator, operand in items))

    def _item(self, operator: str, operand: Any, flags: int, depth: int) -> Node:
        match operator:
            case "LITERAL" if holds(ANY_CHAR, chr(operand)):
                return Literal(chr(operand))
            case "NOT_LITERAL":
                return without(ANY_CHAR, [(operand, operand)])
            case "ANY":
                return ANY_CHAR if flags & re.DOTALL else without(ANY_CHAR, points("\n\r"))
            case "IN":
                return one_of(_character_class(operand))
            case "BRANCH":
                return choice([self.read(branch, flags, depth) for branch in operand[1]])
            case "SUBPATTERN":
                return self.read(operand[3], (flags | operand[1]) & ~operand[2], depth)
            case "MAX_REPEAT" | "MIN_REPEAT":
                item = self.read(operand[2], flags, depth)
                if operand[1] > 1 and can_be_empty(item):
                    raise _UnreadableError
                return repeat(item, operand[0], None if operand[1] == _PARSER.MAXREPEAT else operand[1])
            case "AT":
                self.anchors.add(str(operand).split("_")[1])
                return EMPTY
            case "ASSERT" | "ASSERT_NOT":
                return EMPTY
            case _:
                raise _UnreadableError


def _character_class(members: Any) -> Chars:
    ranges: list[tuple[int, int]] = []
    for operator, operand in members:
        match str(operator):
            case "LITERAL":
                ranges.append((operand, operand))
            case "RANGE":
                ranges.append(operand)
            case "CATEGORY":
                named = _CATEGORIES[str(operand).rpartition("_")[2]]
                ranges += without(ANY_CHAR, named).ranges if "_NOT_" in str(operand) else named
    others = without(ANY_CHAR, ranges)
    return others if str(members[0][0]) == "NEGATE" else without(ANY_CHAR, others.ranges)


def _unrolled_size(node: Node) -> int:
    match node:
        case Sequence(parts) | Choice(parts):
            return sum(map(_unrolled_size, parts))
        case Repeat(item, least, most):
            return _unrolled_size(item) * (most or least + 1)
        case _:
            return 1
