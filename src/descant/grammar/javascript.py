r"""Respells the patterns that JavaScript forgives, such as `[\w-.]`, so that stricter engines read them as it does.

An escaped letter that JavaScript does not know stays an error. Its author meant something by `\Z` or `\h`.
"""

import re
from typing import Any

_SET = r"\\[dDsSwW]|\\[pP]\{[^}]*\}"
_PAIR = r"\\u(?P<high>[dD][89abAB][0-9a-fA-F]{2})\\u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})"
_NEEDLESS_ESCAPE = r"\\(?P<plain>[<>]|[^\x00-\x7f])"
_ESCAPE = r"\\[pPux]\{[^}]*\}|\\."
_OUTSIDE = re.compile(
    rf"(?P<anything>\[\^\](?=[*+?{{)$]|\Z))|(?P<members>\[\^?\]?(?:\\.|[^\]\\])*+\]?)|{_PAIR}|{_NEEDLESS_ESCAPE}"
    rf"|{_ESCAPE}|\{{\d*,?\d*(?<!\{{)\}}|(?P<brace>[{{}}])",
    re.DOTALL,
)
# A hyphen beside a set such as \w cannot make a range.
_INSIDE = re.compile(
    rf"(?P<set_before>{_SET})-(?![-\]])|(?<![-\[^])-(?={_SET})(?P<hyphen>)|{_PAIR}|{_NEEDLESS_ESCAPE}|{_ESCAPE}",
    re.DOTALL,
)
_DATA = ("const", "enum", "default", "examples")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")


def strict_pattern(pattern: str) -> str:
    return _OUTSIDE.sub(_respelled, pattern)


def with_strict_patterns(schema: Any) -> Any:
    if isinstance(schema, list):
        return [with_strict_patterns(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {keyword: _strict_keyword(keyword, value) for keyword, value in schema.items()}


def _strict_keyword(keyword: str, value: Any) -> Any:
    if keyword == "pattern" and isinstance(value, str):
        return strict_pattern(value)
    if keyword in _DATA:
        return value
    if keyword not in _MAPS_OF_SCHEMAS or not isinstance(value, dict):
        return with_strict_patterns(value)
    members = {name: with_strict_patterns(member) for name, member in value.items()}
    if keyword != "patternProperties":
        return members
    respelled = {strict_pattern(name): member for name, member in members.items()}
    return respelled if len(respelled) == len(members) else members  # two that became one would lose a schema


def _respelled(found: re.Match[str]) -> str:
    match found.lastgroup:
        case "members":
            return _INSIDE.sub(_respelled, found[0])
        case "anything":
            return r"[\s\S]"
        case "low":
            return bytes.fromhex(found["high"] + found["low"]).decode("utf-16-be")
        case "plain":
            return found["plain"]
        case "set_before":
            return found["set_before"] + r"\-"
        case "brace" | "hyphen":
            return "\\" + found[0]
        case _:
            return found[0]
