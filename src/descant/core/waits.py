"""Lets whoever runs work in a thread learn that the work has begun to wait, and so needs no processor."""

from collections.abc import Callable
from contextvars import ContextVar

on_wait: ContextVar[Callable[[], object] | None] = ContextVar("on_wait", default=None)


def announce_wait() -> None:
    listener = on_wait.get()
    if listener:
        listener()
