"""Transactions, run on threads and with the driver's errors translated. A backend says how they are isolated."""

import asyncio
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import NamedTuple, TypeVar

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from descant.core.waits import errand
from descant.errors import SetupError, StoreError
from descant.store import schema

logger = logging.getLogger("descant")

T = TypeVar("T")
Work = Callable[[sa.Connection], T]
Transaction = AbstractContextManager[sa.Connection]

# The longest that a call takes, its time in the queue included.
TIMEOUT_SECONDS = 30
_READERS = 4


class Lock(NamedTuple):
    """Writers that only add to an owner's rows share its lock. One that removes rows must hold it alone."""

    name: bytes
    shared: bool = False


class _WouldWaitError(Exception):
    """A read has met a value that only a helper process may decode."""


class Database(ABC):
    def __init__(self, url: sa.URL, *, name: str, writers: int, **engine_options: object) -> None:
        self._name = name
        self._readers = ThreadPoolExecutor(_READERS, "descant-store-read")
        self._slow_reader = ThreadPoolExecutor(1, "descant-store-slow-read")
        self._writers = ThreadPoolExecutor(writers, "descant-store-write")
        self._express = ThreadPoolExecutor(1, "descant-store-express")
        self._closed = False
        self.engine = sa.create_engine(url, pool_size=_READERS + writers + 2, hide_parameters=True, **engine_options)

    @abstractmethod
    def reading(self) -> Transaction:
        """A transaction that sees one snapshot."""

    @abstractmethod
    def writing(self, lock: Lock | None) -> Transaction:
        """A transaction that is durable once it has ended."""

    def explain(self, error: BaseException) -> str:
        """What a client may be told of a driver's error."""
        return _summary(error)

    async def open(self) -> None:
        try:
            await asyncio.wrap_future(
                self._writers.submit(_run, partial(self.writing, Lock(b"schema")), schema.prepare)
            )
        except SQLAlchemyError as error:
            raise SetupError(f"cannot open the store {self._name}: {_summary(_cause(error))}") from None

    async def read(self, work: Work[T]) -> T:
        """A read that must wait for a helper process starts again in a queue of its own, and so holds up no other.

        `work` must fetch all rows before it decodes any. In SQLite, a result that is left open keeps its snapshot.
        """
        impatient = errand(is_wanted=lambda: True, on_wait=_refuse_to_wait)
        with suppress(_WouldWaitError):
            return await self._submit(self._readers, self.reading, lambda connection: impatient.run(work, connection))
        return await self._read_slowly(work)

    async def write(self, work: Work[T], lock: Lock | None = None) -> T:
        return await self._submit(self._writers, partial(self.writing, lock), work)

    async def write_now(self, work: Work[T]) -> T:
        """Write ahead of the queue, so that a backlog of saves cannot make a lease run out."""
        return await self._submit(self._express, partial(self.writing, None), work)

    async def close(self) -> None:
        self._closed = True
        for threads in (self._readers, self._slow_reader, self._writers, self._express):
            await asyncio.to_thread(threads.shutdown)
        await asyncio.to_thread(self.engine.dispose)

    async def _read_slowly(self, work: Work[T]) -> T:
        given_up = threading.Event()
        patient = errand(is_wanted=lambda: not given_up.is_set())
        try:
            return await self._submit(self._slow_reader, self.reading, lambda connection: patient.run(work, connection))
        finally:
            given_up.set()

    async def _submit(self, threads: ThreadPoolExecutor, begin: Callable[[], Transaction], work: Work[T]) -> T:
        if self._closed:
            raise StoreError("the response store is closed")
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await asyncio.wrap_future(threads.submit(_run, begin, work))
        except TimeoutError:
            raise StoreError(f"the response store did not answer in {TIMEOUT_SECONDS} seconds") from None
        except SQLAlchemyError as error:
            logger.error("the store %s failed: %s", self._name, _summary(_cause(error)))
            raise StoreError(f"the response store failed: {self.explain(_cause(error))}") from None


def _refuse_to_wait() -> None:
    raise _WouldWaitError


def _run(begin: Callable[[], Transaction], work: Work[T]) -> T:
    with begin() as connection:
        return work(connection)


def _cause(error: SQLAlchemyError) -> BaseException:
    return error.orig if isinstance(error, DBAPIError) and error.orig else error


def _summary(error: BaseException) -> str:
    """The first line only: later ones can quote a row."""
    return str(error).partition("\n")[0]
