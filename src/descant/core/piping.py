"""Pickles values into and out of a pipe a little at a time, so that even large ones hold the GIL only for moments."""

import pickle
from typing import IO, Any

from descant.core.bulk import LONG_TEXT, join_gradually
from descant.core.portions import portions_of


class _Sender(pickle.Pickler):
    def persistent_id(self, value: Any) -> list[str] | None:
        if type(value) is str and len(value) > LONG_TEXT:
            return list(portions_of(value))
        return None


class _Receiver(pickle.Unpickler):
    def persistent_load(self, portions: list[str]) -> str:
        return join_gradually(portions)


def send(value: object, pipe: IO[bytes]) -> None:
    """The value must not contain itself. Before Python 3.14 it must not hold dozens of frozensets either."""
    sender = _Sender(pipe)
    sender.fast = True  # keeps no table of the objects so far, which is slow to grow and to free
    sender.dump(value)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    return _Receiver(pipe).load()
