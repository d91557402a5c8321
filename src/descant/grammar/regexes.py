"""Regular expressions as nodes.

Engines differ in the regex syntax they take, and GBNF takes none, so no client's pattern is passed on as it came.
"""

import re
from collections.abc import Iterable
from os.path import commonprefix

from descant.grammar.characters import ANY_CHAR, LAST_CHAR, holds, one_of, points, without
from descant.grammar.javascript import strict_pattern
from descant.grammar.nodes import EMPTY, Choice, Node, Repeat, Sequence, choice, repeat, sequence
from descant.grammar.pattern_reader import UnreadablePatternError, read_pattern

__all__ = [
    "ANY_CHAR",
    "LAST_CHAR",
    "any_word",
    "client_regex",
    "holds",
    "is_too_large",
    "one_of",
    "points",
    "regex",
    "without",
]

_MAX_PATTERN = 4096
_MAX_UNROLLED = 8192
# Nested classes and set operations, which Python would misread.
_FOREIGN_SYNTAX = re.compile(r"(?<!\\)\[\^?\[|\[:\w+:\]|(?<!\\)\[[^\]]*(?:&&|--|~~|\|\|)")
_JAVASCRIPT_GROUP_NAME = re.compile(r"\(\?<\w+>")


def any_word(words: Iterable[str]) -> Node:
    """Match any of the words.

    Common beginnings are taken out, since llama.cpp and xgrammar follow every option side by side.
    """
    by_initial: dict[str, list[str]] = {}
    for word in dict.fromkeys(words):
        by_initial.setdefault(word[:1], []).append(word)
    options = []
    for group in by_initial.values():
        start = commonprefix(group)  # noqa: RUF071 (these are not paths)
        endings: Node = EMPTY
        if len(group) > 1:
            endings = any_word(word[len(start) :] for word in group)
        options.append(sequence(start, endings))
    return choice(options)


def regex(pattern: str) -> Node:
    """Read a pattern of our own, which matches as a whole."""
    return read_pattern(pattern).body


def client_regex(pattern: str, *, anchored: bool) -> Node | None:
    """Read a client's pattern, leaving out look-arounds and word boundaries. Return None if it cannot be read.

    Unless it is `anchored`, any text may stand around the match, as in JSON Schema.
    """
    if len(pattern) > _MAX_PATTERN:
        return None
    if not anchored:
        pattern = strict_pattern(pattern)
    if _FOREIGN_SYNTAX.search(pattern):
        return None
    try:
        read = read_pattern(_JAVASCRIPT_GROUP_NAME.sub("(", pattern))
    except UnreadablePatternError:
        return None
    if is_too_large(read.body):
        return None
    parts = [read.body]
    if not anchored and not read.anchored_at_start:
        parts.insert(0, repeat(ANY_CHAR))
    if not anchored and not read.anchored_at_end:
        parts.append(repeat(ANY_CHAR))
    return sequence(*parts)


def is_too_large(node: Node) -> bool:
    """Tell whether a node would grow too large in an engine, which unrolls counted repeats. Nested counts multiply."""
    return _unrolled_size(node) > _MAX_UNROLLED


def _unrolled_size(node: Node) -> int:
    match node:
        case Sequence(parts) | Choice(parts):
            return sum(map(_unrolled_size, parts))
        case Repeat(item, least, most):
            return _unrolled_size(item) * (most or least + 1)
        case _:
            return 1
