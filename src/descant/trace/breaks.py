"""Where and why the arguments of an invalid call stop being JSON."""

import json
from typing import NamedTuple

from descant.core.repeated_keys import key_with_two_values
from descant.parse.bracketed import SPOILER

_DECODER = json.JSONDecoder(parse_int=str)  # Python refuses very long integers
_EXPECTED = {
    "Expecting ',' delimiter": "a comma or a closing bracket was expected",
    "Expecting ':' delimiter": "a colon was expected",
    "Expecting value": "a value was expected",
    "Expecting property name enclosed in double quotes": "a key in quotes was expected",
    "Unterminated string starting at": "a string starts that never ends",
    "Extra data": "more follows their closing brace",
}
_SHOWN = 30  # characters on each side


class Break(NamedTuple):
    problem: str
    at: int | None = None  # its place in the arguments


def find_break(arguments: str) -> Break:
    """The parser writes JSON for as long as it can read a call, so the first error in that is where it gave up."""
    repeated = key_with_two_values(arguments.removesuffix(SPOILER) + "}")
    if repeated is not None:
        at = arguments.rfind(json.dumps(repeated, ensure_ascii=False) + ":")
        return Break(f"the key {repeated!r} has two values", at if at >= 0 else None)
    try:
        _DECODER.decode(arguments)
    except json.JSONDecodeError as error:
        return _break_at(arguments, error)
    except RecursionError:
        return Break("the arguments are nested too deeply")
    return Break("the arguments hold a value that JSON does not have")


def _break_at(arguments: str, error: json.JSONDecodeError) -> Break:
    at = error.pos
    cause = _EXPECTED.get(error.msg, error.msg.removesuffix(" at").lower())
    before = arguments[:at].rstrip()
    if at == len(arguments):
        at = max(at - 1, 0)
        cause = "they end before they are complete"
    elif error.msg == "Expecting ',' delimiter" and before.endswith('"'):
        at = len(before) - 1
        cause = "this quote ends a string, but no comma or closing bracket follows"
    near = f"{arguments[max(at - _SHOWN, 0) : at]}▶{arguments[at : at + _SHOWN]}"
    return Break(f"the arguments break at character {at + 1:,} of {len(arguments):,}: {cause}: {near}", at)
