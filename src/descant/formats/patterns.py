"""Patterns: model output with `{placeholders}` in it."""

import re
from collections.abc import Collection

from descant.errors import FormatError

PLACEHOLDER = re.compile(r"\{(name|id|index|number|arguments|key|type|value|calls?|reasoning|text)\}")


def fill(pattern: str, **values: str) -> str:
    """Put values in, in one pass, so that a value that looks like a placeholder stays as it is."""
    return PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), pattern)


def split(pattern: str, placeholder: str) -> tuple[str, str]:
    """What stands before and after a placeholder."""
    before, _, after = pattern.partition(f"{{{placeholder}}}")
    return before, after


def pieces(pattern: str) -> list[str]:
    """Literal text at the even positions, placeholder names at the odd ones."""
    return PLACEHOLDER.split(pattern)


def literals(pattern: str) -> list[str]:
    return [literal for literal in pieces(pattern)[::2] if literal]


def require(key: str, pattern: str, needed: Collection[str], optional: Collection[str] = ()) -> None:
    """Check that a declaration's pattern has the placeholders that its key needs, and no others."""
    found = pieces(pattern)[1::2]
    for name in needed:
        if name not in found:
            raise FormatError(f"{key}: {pattern!r} lacks {{{name}}}")
        if found.count(name) > 1 and name not in ("name", "key"):
            raise FormatError(f"{key}: {pattern!r} has {{{name}}} more than once")
    for name in re.findall(r"\{(\w+)\}", pattern):
        if name not in needed and name not in optional:
            allowed = ", ".join(f"{{{name}}}" for name in (*needed, *optional))
            raise FormatError(f"{key}: {{{name}}} has no meaning here; use {allowed}")


def require_fixed(**texts: str) -> None:
    """Check that keys which take no placeholder have none."""
    for key, text in texts.items():
        if found := PLACEHOLDER.search(text):
            raise FormatError(f"{key}: {found[0]} has no meaning here; this key takes fixed text")
