"""SQLite: one file, which the processes of one machine can share."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from descant.errors import SetupError
from descant.store.database import Database, Lock

_BUSY_SECONDS = 20
_PRAGMAS = ("synchronous = FULL", "secure_delete = ON", "journal_size_limit = 16777216")


class Sqlite(Database):
    def __init__(self, path: Path) -> None:
        super().__init__(
            sa.URL.create("sqlite", database=str(path)),
            name=str(path),
            writers=1,
            # The driver's own transactions begin too late to cover reads, so they are turned off.
            connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None},
        )
        self._path = path
        # SQLite waits for its lock by sleeping. Threads of one process can do better.
        self._turn = threading.Lock()
        sa.event.listen(self.engine, "connect", _configure)

    async def open(self) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # SQLite gives its other files this one's mode.
            with suppress(FileExistsError):
                self._path.touch(mode=0o600, exist_ok=False)
        except OSError as error:
            raise SetupError(f"cannot create the store {self._path}: {error.strerror}") from None
        await super().open()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self, lock: Lock | None) -> Iterator[sa.Connection]:
        with self._turn, self.engine.begin() as connection:
            # This keeps out every other writer, which is all that any `lock` asks for.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection


def _configure(connection: sqlite3.Connection, _: object) -> None:
    _use_write_ahead_log(connection)
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """When two processes switch a new file at once, SQLite fails one of them instead of making it wait."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.01)
