"""Options from the same variables that `descant serve` reads. Inside an engine, Descant has no flags."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, get_origin

import msgspec

from descant.config.option import Declared, declared_options
from descant.errors import SetupError

S = TypeVar("S", bound=msgspec.Struct)

_MEGABYTE = 1 << 20
_SWITCH_WORDS = dict.fromkeys(("yes", "y", "on", "t"), "true") | dict.fromkeys(("no", "n", "off", "f"), "false")


def from_variables(struct: type[S], **fixed: Any) -> S:
    """Make a struct of options. The variables of the `fixed` fields are not read at all."""
    values = {
        declared.field: _value(declared)
        for declared in declared_options(struct)
        if declared.field not in fixed and os.environ.get(variable_of(declared))
    }
    return struct(**values, **fixed)


def variables_set(struct: type[msgspec.Struct]) -> dict[str, str]:
    """Give the name of each of a struct's variables that is set, by its field."""
    names = {declared.field: variable_of(declared) for declared in declared_options(struct)}
    return {field: name for field, name in names.items() if os.environ.get(name)}


def variable_of(declared: Declared) -> str:
    return "DESCANT_" + declared.flag.removeprefix("--").replace("-", "_").upper()


def _value(declared: Declared) -> Any:
    option = declared.option
    name = variable_of(declared)
    try:
        value = _typed(os.environ[name], option.typed_as or declared.type)
    except msgspec.ValidationError as error:
        raise SetupError(f"{name}: {error}") from None
    if option.least is not None and value < option.least:
        raise SetupError(f"{name}: it must be at least {option.least}")
    if option.most is not None and value > option.most:
        raise SetupError(f"{name}: it must be at most {option.most}")
    if option.in_megabytes:
        value *= _MEGABYTE
    return option.read(value) if option.read else value


def _typed(text: str, its_type: Any) -> Any:
    if get_origin(its_type) is tuple:
        return tuple(member for word in text.split() for member in word.strip(",").split(","))
    if its_type == Path | None:
        return Path(text)
    if its_type is bool:
        text = _SWITCH_WORDS.get(text.lower(), text)
    with suppress(msgspec.ValidationError):  # without this step, the word "null" would be read as None
        return msgspec.convert(text, its_type)
    value = msgspec.convert(text, its_type, strict=False)
    if value is None:
        raise msgspec.ValidationError("expected a value; leave the variable out to get the default")
    return value
