"""Makes, keeps and frees very large values without holding the GIL for long.

Two of the steps are in CPython's C API, but not in the language.
"""

import ctypes
import gc
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from descant.core.waits import announce_wait

T = TypeVar("T")

LONG_TEXT = 1 << 20  # characters that are still quick to copy
_FREED_AT_ONCE = 1000

_SIZE = ctypes.c_ssize_t
_ADDRESS = ctypes.c_void_p  # of a new string, which may be written to only while nothing else refers to it


def _c_function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_new_string = _c_function("PyUnicode_New", _ADDRESS, _SIZE, ctypes.c_uint32)
_copy_into = _c_function("PyUnicode_CopyCharacters", _SIZE, _ADDRESS, _SIZE, ctypes.py_object, _SIZE, _SIZE)
_release = _c_function("Py_DecRef", None, _ADDRESS)
_untrack = _c_function("PyObject_GC_UnTrack", None, ctypes.py_object)

_pausing = threading.RLock()


def join_gradually(pieces: Sequence[str]) -> str:
    """Do as `"".join` does, but let other threads run after each piece. 30 million characters can take 120 MB."""
    if len(pieces) == 1:
        return pieces[0]
    length = sum(map(len, pieces))
    if length <= LONG_TEXT:
        return "".join(pieces)
    address = _new_string(length, max(map(_widest_character, pieces)))
    try:
        place = 0
        for piece in pieces:
            place += _copy_into(address, place, piece, 0, len(piece))
        joined: str = ctypes.cast(address, ctypes.py_object).value
    finally:
        _release(address)
    return joined


def _widest_character(text: str) -> int:
    """Give the last character that takes as many bytes as the widest in this text. Equal strings must agree on that."""
    if text.isascii():
        return 0x7F
    if len(text.encode("latin-1", "ignore")) == len(text):
        return 0xFF
    if len(text.encode("utf-16-le", "surrogatepass")) == 2 * len(text):
        return 0xFFFF
    return 0x10FFFF


@contextmanager
def collector_paused() -> Iterator[None]:
    """One pass of the garbage collector over a million objects takes 100 ms."""
    if not _pausing.acquire(blocking=False):  # pauses that overlapped could keep it off for good
        announce_wait()
        _pausing.acquire()
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
        _pausing.release()


def without_collector(work: Callable[[], T]) -> T:
    with collector_paused():
        return work()


class Tree:
    """The dicts and lists of decoded JSON, outermost first. They form no cycle, so the collector need not see them."""

    def __init__(self, containers: Iterable[dict[Any, Any] | list[Any]]) -> None:
        self._containers: list[object] = []
        for container in containers:
            _untrack(container)
            self._containers.append(container)
        self._containers.reverse()
        _untrack(self._containers)

    def hold(self, values: Sequence[object]) -> None:
        """Take values that were made from the JSON, and free them with it."""
        self._containers += values

    def free_in_background(self) -> None:
        threading.Thread(target=self.free, name="descant-freeing", daemon=True).start()

    def free(self) -> None:
        """Let go of a few at a time. Each then frees only itself, since its members are still held here."""
        while self._containers:
            del self._containers[-_FREED_AT_ONCE:]
