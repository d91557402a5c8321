"""Reads the objects of one request, and keeps account of whatever in them does not reach the model.

Every field is one of four kinds. A field of the object's class is *served*. One that the class lists as `harmless`
cannot change the answer. One that it lists as `refused` is an error. Any other is *ignored*, and the client is told.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar, TypeVar

from msgspec import Struct

from descant.core.validate import convert
from descant.errors import RequestError

_BOOKKEEPING = ("type", "id", "status", "cache_control", "prompt_cache_breakpoint")
_EMPTY: tuple[Any, ...] = (None, [], {})
_INDEX = re.compile(r"\[\d+]")
_MOST_NAMED = 32
_LONGEST_NAME = 96


class Wire(Struct):
    """An object of a request, as a client sends it."""

    harmless: ClassVar[tuple[str, ...]] = ()
    refused: ClassVar[Mapping[str, str]] = {}  # each with what to do instead

    def __post_init__(self) -> None:
        """Do nothing. To run any Python at all lets other threads in, while msgspec makes a long list of these."""


W = TypeVar("W", bound=Wire)


class Intake:
    def __init__(self) -> None:
        self._ignored: dict[str, None] = {}
        self._skipped_tools: dict[str, None] = {}

    @property
    def ignored(self) -> tuple[str, ...]:
        """The path of each field that was left out, without its indices, as in `messages[].audio`."""
        return tuple(self._ignored)

    @property
    def skipped_tools(self) -> tuple[str, ...]:
        """The types of hosted tools, which only their vendor can run."""
        return tuple(self._skipped_tools)

    def read(self, value: Any, shape: type[W], path: str = "") -> W:
        """Convert an object, and account for each of its fields that `shape` does not serve."""
        converted = convert(value, shape, path)
        self._account(value, converted, path)
        return converted

    def ignore(self, path: str) -> None:
        if len(self._ignored) < _MOST_NAMED:
            self._ignored[_INDEX.sub("[]", path)[:_LONGEST_NAME]] = None

    def skip_tool(self, kind: str) -> None:
        if len(self._skipped_tools) < _MOST_NAMED:
            self._skipped_tools[kind[:_LONGEST_NAME]] = None

    def _account(self, value: Mapping[str, Any], converted: Wire, path: str) -> None:
        shape = type(converted)
        known = _known_fields(shape)
        for name, member in value.items():
            if name not in known:
                self._leave_out(member, _inside(path, name), shape.refused.get(name))
            elif type(member) in (dict, list):
                self._account_nested(member, getattr(converted, name, None), _inside(path, name))

    def _account_nested(self, value: Any, converted: Any, path: str) -> None:
        if isinstance(converted, Wire):
            self._account(value, converted, path)
        elif isinstance(converted, list) and converted and isinstance(converted[0], Wire):
            for index, member in enumerate(converted):
                self._account(value[index], member, f"{path}[{index}]")

    def _leave_out(self, value: Any, path: str, remedy: str | None) -> None:
        if remedy and value:
            raise RequestError(f"not supported; {remedy}", param=path)
        if not remedy and value not in _EMPTY:
            self.ignore(path)


@cache
def _known_fields(shape: type[Wire]) -> frozenset[str]:
    return frozenset((*shape.__struct_fields__, *shape.harmless, *_BOOKKEEPING))


def _inside(path: str, name: str) -> str:
    if not path:
        return name
    return f"{path}.{name}"
