"""Runs a function in a helper process, under a limit on CPU time and on memory.

The libraries that compile and apply a client's schema or grammar hold the GIL, cannot be interrupted, and can be made
to take any time. A thread would not help. A process can be ended, and it gives all its memory back.

Helpers start when they are needed, and serve one call at a time. They stay for a while, so that their caches work.
"""

import atexit
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias, TypeVar, cast

from descant.core.piping import receive, send
from descant.core.waits import announce_wait, check_is_wanted

T = TypeVar("T")

CPU_SECONDS = 10.0
MEMORY_BYTES = 1 << 30
_MOST_HELPERS = 4
_IDLE_SECONDS = 60.0
_POLL_SECONDS = 0.1

_allowance: ContextVar[float | None] = ContextVar("allowance", default=None)
_seconds_left: ContextVar[float | None] = ContextVar("seconds_left", default=None)


class TooCostlyError(Exception):
    """The work went past a limit. The message says which."""


_Question: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...], float]  # the last is its limit in seconds


class _Answer(NamedTuple):
    result: Any
    error: Exception | None
    seconds: float


def apart(function: Callable[..., T], *arguments: Any, on_answer: Callable[[], object] = tuple) -> T:
    """Call a module's function in a helper, and wait for it without the GIL. Never call this on an event loop.

    `on_answer` is called when the wait is over, before the result is received. Raises UnwantedError, and ends the
    work, as soon as whoever gave the calling thread its errand has lost interest.
    """
    shared_seconds = _seconds_left.get()
    seconds = CPU_SECONDS if shared_seconds is None else shared_seconds
    if seconds <= 0:
        raise _out_of_time()
    check_is_wanted()
    announce_wait()
    answer = _pool.ask((function, arguments, seconds), on_answer)
    if answer is None or shared_seconds is not None:
        _spend(seconds if answer is None else answer.seconds)
    if answer is None:
        raise _out_of_time()
    if answer.error:
        raise answer.error
    return cast(T, answer.result)


@contextmanager
def one_allowance(seconds: float | None = None) -> Iterator[None]:
    """Make all the calls of `apart` within share so much CPU time, or else what each would have alone."""
    allowance_token = _allowance.set(seconds)
    token = _seconds_left.set(seconds or CPU_SECONDS)
    try:
        yield
    finally:
        _seconds_left.reset(token)
        _allowance.reset(allowance_token)


def _spend(seconds: float) -> None:
    left = _seconds_left.get()
    if left is not None:
        _seconds_left.set(left - seconds)


def _out_of_time() -> TooCostlyError:
    return TooCostlyError(f"it takes more than {_allowance.get() or CPU_SECONDS:g} seconds of CPU time")


class _Helper:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve({MEMORY_BYTES})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the server, which still needs its helpers while it drains
        )

    def ask(self, question: _Question, on_answer: Callable[[], object]) -> _Answer | None:
        """Return None if the helper has ended, and close it."""
        assert self._process.stdin and self._process.stdout
        try:
            send(question, self._process.stdin)
            _wait_until_readable(self._process.stdout)
            if cast(BufferedReader, self._process.stdout).peek(1):
                on_answer()
            return cast(_Answer, receive(self._process.stdout))
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            return None
        except BaseException:  # half of a question or of an answer is left in the pipe
            self.close()
            raise

    @property
    def ran_out_of_time(self) -> bool:
        return sys.platform != "win32" and self._process.returncode == -signal.SIGPROF

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError):
            self._process.communicate()


def _wait_until_readable(pipe: IO[bytes]) -> None:
    if sys.platform == "win32":  # which cannot poll a pipe
        return
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    while not poller.poll(_POLL_SECONDS * 1000):
        check_is_wanted()


class _Pool:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """A forked process must not share its parent's helpers, or each could read the other's answers."""
        self._idle: list[_Helper] = []
        self._places = threading.Semaphore(_MOST_HELPERS)

    def ask(self, question: _Question, on_answer: Callable[[], object]) -> _Answer | None:
        """Return None if the time ran out."""
        with self._place():
            for helper in self._candidates():
                answer = helper.ask(question, on_answer)
                if answer:
                    self._idle.append(helper)
                    return answer
                if helper.ran_out_of_time:
                    return None
        raise TooCostlyError(f"it takes more than {MEMORY_BYTES >> 20} MiB of memory, or crashes the library")

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    @contextmanager
    def _place(self) -> Iterator[None]:
        while not self._places.acquire(timeout=_POLL_SECONDS):
            check_is_wanted()
        try:
            yield
        finally:
            self._places.release()

    def _candidates(self) -> Iterator[_Helper]:
        """A helper that was used before may have left, or be too full. Only the failure of a new one is final."""
        with suppress(IndexError):
            yield self._idle.pop()
        yield _Helper()


def _serve(memory_bytes: int) -> None:
    """The helper's life. Its timers have no handlers, so they end it even in the middle of native code."""
    _limit_memory(memory_bytes)
    while _resident_bytes() < memory_bytes // 2:
        _set_timers(idle_seconds=_IDLE_SECONDS)
        function, arguments, seconds = receive(sys.stdin.buffer)
        _set_timers(cpu_seconds=seconds)
        start = time.process_time()
        result = error = None
        try:
            result = function(*arguments)
        except MemoryError:
            raise
        except Exception as raised:
            error = raised
        _set_timers()
        send(_Answer(result, error, time.process_time() - start), sys.stdout.buffer)
        del arguments, result


def _set_timers(*, cpu_seconds: float = 0, idle_seconds: float = 0) -> None:
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        signal.setitimer(signal.ITIMER_REAL, idle_seconds)


def _limit_memory(memory_bytes: int) -> None:
    if sys.platform != "linux":
        return
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # the operator's own limit is lower
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))


def _resident_bytes() -> int:
    if sys.platform != "linux":
        return 0
    pages = Path("/proc/self/statm").read_text().split()[1]
    return int(pages) * os.sysconf("SC_PAGE_SIZE")


_pool = _Pool()
atexit.register(_pool.close)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_pool.forget)
