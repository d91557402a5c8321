"""Comparing pieces of a render without knowing the vocabulary: a marker is whatever looks like one."""

import re
from collections.abc import Iterator
from itertools import accumulate

_MARKER = re.compile(
    r"<<[^<>\n]+>>|<[^<>\n]{1,80}>|\[\[[^\[\]\s]+\]\]|\[[/|]?[A-Za-z_][\w:|-]*\]|\[/?[A-Z][A-Z ]+\]|"
    r"[⟦«【◁⟨〈‹⟪][^\n⟧»】▷⟩〉›⟫]+[⟧»】▷⟩〉›⟫]|(?P<fence>[@#%$§]{1,3})[\w/:.|-]+(?P=fence)"
)
_UNIT = re.compile(rf"\s+|{_MARKER.pattern}|\w+|.")
# Jinja that lacks a `-` leaks its own indentation, which the model was never trained on.
_LEAKED_INDENT = re.compile(r"(?<![\n ]) {4,}(?! )")


def units(text: str) -> list[str]:
    """Markers, words, runs of whitespace and single signs."""
    return [found[0] for found in _UNIT.finditer(text)]


def solid_units(text: str) -> list[str]:
    return [unit for unit in units(text) if not unit.isspace()]


def markers(text: str) -> list[str]:
    return [found[0] for found in _MARKER.finditer(text)]


def is_marker(unit: str) -> bool:
    return _MARKER.fullmatch(unit) is not None


def first_marker(text: str) -> str:
    """The marker that the text begins with, if it does."""
    found = _MARKER.match(text.lstrip())
    return found[0] if found else ""


def mirrored(marker: str) -> str:
    """`</think>` for `<think>`, and the other way round."""
    return marker.replace("/", "", 1) if "/" in marker else re.sub(r"(?=\w)", "/", marker, count=1)


def last_word(text: str) -> str:
    """The last marker or, where the text ends otherwise, all that follows the last marker or space."""
    word = ""
    for unit in reversed(units(text.rstrip())):
        if unit.isspace() or is_marker(unit):
            return word or unit
        word = unit + word
    return word


def squeeze(text: str) -> str:
    return "".join(text.split())


def leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def trailing_space(text: str) -> str:
    return text[len(text.rstrip()) :]


def drop_leaked_indent(layout: str) -> str:
    return _LEAKED_INDENT.sub("", layout)


def skip(text: str, expected: str, start: int = 0) -> int | None:
    """Where `expected` ends if it stands at `start`, whitespace aside."""
    for character in squeeze(expected):
        while text[start : start + 1].isspace():
            start += 1
        if text[start : start + 1] != character:
            return None
        start += 1
    return start


def without_prefix(text: str, prefix: str) -> str:
    """Like `removeprefix`, with whitespace read loosely."""
    return text[skip(text, prefix) or 0 :]


def without_suffix(text: str, suffix: str) -> str:
    return without_prefix(text[::-1], suffix[::-1])[::-1]


def seams(text: str) -> Iterator[int]:
    """Where one piece of markup may end and the next begin: never between a marker and a word that touches it."""
    parts = units(text)
    yield 0
    for end, unit, following in zip(accumulate(map(len, parts)), parts, [*parts[1:], ""], strict=False):
        if not following or unit.isspace() or following.isspace() or (is_marker(unit) and not following[0].isalnum()):
            yield end


def shared_units(first: list[str], *others: list[str]) -> list[str]:
    """The units that all the lists begin with."""
    shared = []
    for unit, *rest in zip(first, *others, strict=False):
        if any(other != unit for other in rest):
            break
        shared.append(unit)
    return shared
