"""Numbers between two bounds. Every count of digits has a limit, so that a small model cannot write one for ever."""

import math
from fractions import Fraction
from typing import NamedTuple

from descant.grammar.nodes import EMPTY, NOTHING, Chars, Node, choice, lexeme, optional, repeat, sequence
from descant.grammar.regexes import regex

_WHOLE_DIGITS = 20
_PLACES = 15
_DIGIT = Chars(((48, 57),))
_INTEGER = regex(r"-?(0|[1-9][0-9]{0,19})")
_NUMBER = sequence(_INTEGER, regex(r"(\.[0-9]{1,20})?([eE][+-]?[0-9]{1,2})?"))


class Bound(NamedTuple):
    value: Fraction
    exclusive: bool


def number(lower: list[Bound], upper: list[Bound], *, whole: bool) -> Node:
    """A number above all of `lower` and below all of `upper`. With a bound it is written without an exponent."""
    free = lexeme(_INTEGER if whole else _NUMBER)
    if not lower and not upper:
        return free
    places = 0 if whole else _PLACES
    scale, limit = 10**places, 10 ** (_WHOLE_DIGITS + places) - 1
    low = max([-limit, *(_first_step(value * scale, exclusive) for value, exclusive in lower)])
    high = min([limit, *(-_first_step(-value * scale, exclusive) for value, exclusive in upper)])
    if low > high:
        # A range that is too fine or too far out for these digits is left to the validator.
        impossible = whole and -limit <= high and low <= limit
        crossed = any(_cross(below, above) for below in lower for above in upper)
        return NOTHING if impossible or crossed else free
    negative = sequence("-", _unsigned(max(-high, 1), -low, places))
    return lexeme(choice([negative, _unsigned(max(low, 0), high, places)]))


def _cross(below: Bound, above: Bound) -> bool:
    return below.value >= above.value if below.exclusive or above.exclusive else below.value > above.value


def _first_step(value: Fraction, exclusive: bool) -> int:
    return math.floor(value) + 1 if exclusive else math.ceil(value)


def _unsigned(low: int, high: int, places: int) -> Node:
    """From `low` to `high`, both counted in units of the last decimal place."""
    options = []
    while low <= high:
        width = max(len(str(low)), places + 1)
        last = min(high, 10**width - 1)
        options.append(_digits(str(low).zfill(width), str(last).zfill(width), width - places))
        low = last + 1
    return choice(options)


def _digits(low: str, high: str, point: int) -> Node:
    """Between two strings of as many digits. `point` of them come before the decimal point, and end zeros may go."""
    if not low:
        return EMPTY
    zeros, nines = "0" * (len(low) - 1), "9" * (len(low) - 1)
    if low == "0" + zeros and high == "9" + nines:
        if point < 0:
            return repeat(_DIGIT, 0, len(low))
        return sequence(repeat(_DIGIT, point, point), optional(sequence(".", repeat(_DIGIT, 1, len(low) - point))))
    if low[0] == high[0]:
        node = sequence(low[0], _digits(low[1:], high[1:], point - 1))
    else:
        first, last = ord(low[0]) + (low[1:] != zeros), ord(high[0]) - (high[1:] != nines)
        options = [sequence(Chars(((first, last),)), _digits(zeros, nines, point - 1))] if first <= last else []
        if low[1:] != zeros:
            options.append(sequence(low[0], _digits(low[1:], nines, point - 1)))
        if high[1:] != nines:
            options.append(sequence(high[0], _digits(zeros, high[1:], point - 1)))
        node = choice(options)
    node = sequence("." if point == 0 else "", node)
    return optional(node) if point <= 0 and not int(low) else node
