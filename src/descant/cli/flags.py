"""Makes a command's flags from the declared options, and the options' structs from the flags' values."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer
from msgspec import Struct

from descant.config.option import Declared, Option, Topic, declared_options

S = TypeVar("S", bound=Struct)

_MEGABYTE = 1 << 20


def parameters_for(structs: Iterable[type[Struct]]) -> list[inspect.Parameter]:
    """Make the parameters that Typer turns into flags and variables, in the order of their topics."""
    options = [declared for struct in structs for declared in declared_options(struct)]
    options.sort(key=lambda declared: get_args(Topic).index(declared.option.topic))
    return list(map(_parameter, options))


def filled(struct: type[S], values: Mapping[str, Any], **others: Any) -> S:
    """Make a struct from the values of its flags. `others` are its fields that are no options."""
    fields = {declared.field: _field_value(declared, values) for declared in declared_options(struct)}
    return struct(**fields, **others)


def _parameter(declared: Declared) -> inspect.Parameter:
    option = declared.option
    its_type = option.typed_as or declared.type
    default = declared.default
    if _is_list(declared):
        its_type = list[str] | None
        default = None
    elif its_type is str:
        default = str(default)
    elif option.in_megabytes:
        default //= _MEGABYTE

    flag = typer.Option(
        declared.flag,
        help=_help(declared, default),
        metavar=_value_name(declared),
        callback=_range_check(option),
        rich_help_panel=option.topic,
        show_default=False,
        show_envvar=False,
    )
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(key_of(declared), kind, default=default, annotation=Annotated[its_type, flag])


def _range_check(option: Option) -> Callable[[Any], Any]:
    """Typer's own check would also put the range into `--help`, as a formula."""

    def check(value: Any) -> Any:
        if value is not None and option.least is not None and value < option.least:
            raise typer.BadParameter(f"it must be at least {option.least}")
        if value is not None and option.most is not None and value > option.most:
            raise typer.BadParameter(f"it must be at most {option.most}")
        return value

    return check


def _field_value(declared: Declared, values: Mapping[str, Any]) -> Any:
    value = values[key_of(declared)]
    if _is_list(declared):
        value = _members(value or [])
    if declared.option.in_megabytes:
        value *= _MEGABYTE
    if declared.option.read:
        value = declared.option.read(value)
    return value


def key_of(declared: Declared) -> str:
    """Give an option's key in a file. Typer names its parameter, and so its variable, the same."""
    return declared.flag.removeprefix("--").replace("-", "_")


def _is_list(declared: Declared) -> bool:
    return get_origin(declared.type) is tuple


def _members(values: list[str]) -> tuple[str, ...]:
    """An empty value stays, so that an unset shell variable cannot silently switch off the API key."""
    return tuple(member for value in values for member in value.strip(",").split(","))


def _value_name(declared: Declared) -> str:
    if declared.type is bool:
        return " "  # or Typer shows a type for a switch
    return declared.option.value_name or "N"


def _help(declared: Declared, default: Any) -> str:
    sentences = [declared.option.help]
    if not declared.option.typed_as and (choices := choices_of(declared.type)):
        sentences.append(f"One of: {', '.join(choices)}.")
    if declared.option.default_text:
        sentences.append(f"Default: {declared.option.default_text}.")
    elif isinstance(default, float):
        sentences.append(f"Default: {default:g}.")
    elif default is not None and default is not False:
        sentences.append(f"Default: {default}.")
    return " ".join(sentences)


def choices_of(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in choices_of(part)]
