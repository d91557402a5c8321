"""Numbers, booleans and null, as models write them."""

import re

_WORDS = {"true": "true", "false": "false", "null": "null", "True": "true", "False": "false", "None": "null"}
_TYPES = {"true": "boolean", "false": "boolean", "null": "null"}
_NUMBER = re.compile(r"(?:(-)|\+)?(?=\.?[0-9])(0|[1-9][0-9]*(?:_[0-9]+)*)?(?:\.([0-9]*))?([eE][-+]?[0-9]+)?")
_LEADING_ZEROS = re.compile(r"^([-+]?)0+(?=[0-9])")


def scalar_json(word: str) -> str | None:
    """Write a number, a boolean or null as JSON does, and return None for any other word. A number keeps its digits."""
    number = _NUMBER.fullmatch(word)
    if not number:
        return _WORDS.get(word)
    sign, whole, fraction, exponent = number.groups()
    digits = (whole or "0").replace("_", "")
    if fraction is not None:
        digits += "." + (fraction or "0")
    return (sign or "") + digits + (exponent or "")


def miswritten_scalar_json(word: str, types: frozenset[str]) -> str | None:
    """Do the same for `FALSE` or `007`, which have one meaning only where they cannot be strings."""
    scalar = scalar_json(_LEADING_ZEROS.sub(r"\1", word.lower()))
    if not scalar or "string" in types or type_of_scalar(scalar) not in types:
        return None
    return scalar


def type_of_scalar(scalar: str) -> str:
    if scalar in _TYPES:
        return _TYPES[scalar]
    is_whole = not scalar.partition(".")[2].strip("0") and "-" not in scalar[1:]
    return "integer" if is_whole else "number"
