"""The text that a regular expression stands for, found without running it."""

import re

from descant.errors import FormatError

_GROUP = re.compile(r"(?<!\\)\((\?P?<\w+>|\?<?[:=!])?((?:\\.|\[(?:\\.|[^\]\\])*\]|[^()\\\[])*)\)([?*+]?\??)")
_ATOM = re.compile(r"(\0\w+\0|\\.|\[(?:\\.|[^\]\\])*\]|.)([?*+]?)\??", re.DOTALL)
_ESCAPES = {r"\n": "\n", r"\t": "\t", r"\r": "\r", r"\s": " "}


def text_of(regex: str, groups: dict[str, str] | None = None, *, optional: bool = False) -> str:
    """What a regular expression matches with every first alternative, as a pattern.

    `groups` are the placeholders for its named groups. Optional groups are left out, unless `optional`.
    """
    named = groups or {}

    def reduce_group(found: re.Match[str]) -> str:
        kind, body, repeat = found[1] or "", found[2], found[3]
        if (name := kind.strip("?P<>")) in named:
            return f"\0{name}\0"
        left_out = kind[-1:] in ("=", "!") or (repeat[:1] in ("?", "*") and not optional)
        return "" if left_out else _first_alternative(body)

    def reduce_atom(found: re.Match[str]) -> str:
        atom, repeat = found.groups()
        if repeat in ("?", "*") or atom in ("^", "$", r"\A", r"\Z"):
            return ""
        if atom.startswith("\0"):
            return named[atom.strip("\0")]
        if atom[0] in ".[()" or (atom[0] == "\\" and atom[1:].isalnum() and atom not in _ESCAPES):
            raise FormatError(f"{atom!r} in the pattern {regex!r} stands for no fixed text")
        return _ESCAPES.get(atom, atom.removeprefix("\\") or atom)

    reduced = regex.replace("\0", "")
    while _GROUP.search(reduced):
        reduced = _GROUP.sub(reduce_group, reduced)
    return _ATOM.sub(reduce_atom, _first_alternative(reduced))


def _first_alternative(regex: str) -> str:
    return next((regex[: atom.start()] for atom in _ATOM.finditer(regex) if atom[1] == "|"), regex)
