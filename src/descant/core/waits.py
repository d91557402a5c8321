"""What work in a thread tells and asks whoever gave it, when it has to wait for something."""

from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import NamedTuple


class UnwantedError(Exception):
    """Nobody wants the result any more."""


class _Errand(NamedTuple):
    is_wanted: Callable[[], bool]
    on_wait: Callable[[], object]


_errand: ContextVar[_Errand | None] = ContextVar("errand", default=None)


def errand(is_wanted: Callable[[], bool], on_wait: Callable[[], object] = tuple) -> Context:
    """Make the context in which to run such work. `on_wait` learns that it needs no processor for a while."""
    context = Context()
    context.run(_errand.set, _Errand(is_wanted, on_wait))
    return context


def announce_wait() -> None:
    current = _errand.get()
    if current:
        current.on_wait()


def check_is_wanted() -> None:
    current = _errand.get()
    if current and not current.is_wanted():
        raise UnwantedError
