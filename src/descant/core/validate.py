"""Checking the types of a request's fields."""

from abc import ABC
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import msgspec

from descant.errors import RequestError

T = TypeVar("T")


class _Object(ABC):  # noqa: B024
    """To msgspec this is a class of its own, which `_as_object` makes."""


_Object.register(dict)

# For a field that is a list of JSON objects. As plain dicts, msgspec would copy them all without releasing the GIL.
if TYPE_CHECKING:
    Objects: TypeAlias = list[dict[str, Any]]
else:
    Objects = list[_Object]


def convert(value: Any, shape: type[T], path: str = "", *, from_text: bool = False) -> T:
    """Convert `value` to `shape`, or raise an error that names the field by its path in the request.

    `from_text` also accepts numbers and booleans that are written as strings, as they are in a URL's query.
    """
    try:
        return msgspec.convert(value, shape, str_keys=True, strict=not from_text, dec_hook=_as_object)
    except msgspec.ValidationError as error:
        raise _request_error(str(error), path) from None


def _as_object(shape: type, value: Any) -> Any:
    if isinstance(value, dict):
        return value
    try:
        return msgspec.convert(value, dict)
    except msgspec.ValidationError as error:
        raise TypeError(str(error)) from None  # to which msgspec adds the path


def _request_error(message: str, path: str) -> RequestError:
    """Reword a message of msgspec's, such as "Expected `str`, got `int` - at `$.name`"."""
    cause, _, place = message.partition(" - at `")
    path += place.rpartition("$")[2].rstrip("`")
    if cause.startswith("Object missing required field"):
        missing_field = cause.split("`")[1]
        path += f".{missing_field}"
        cause = "this field is required"
    return RequestError(cause[0].lower() + cause[1:], param=path.lstrip(".") or None)
