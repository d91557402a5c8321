"""PostgreSQL: one database, which replicas on any number of machines can share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from descant.errors import MissingExtraError, SetupError
from descant.store.database import Database, Lock

# A network that drops packets becomes an error in seconds. The URL can override these.
_CONNECTION_DEFAULTS = {
    "application_name": "descant",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}
_SETTINGS = (
    "statement_timeout = '20s'",
    # A frozen replica must not keep its locks.
    "idle_in_transaction_session_timeout = '15s'",
    # Every query here follows an index. Planned while the tables were small, one would go on scanning them.
    "enable_seqscan = off",
    "enable_hashjoin = off",
    "enable_mergejoin = off",
    "jit = off",
)
_LOCK = sa.text("SELECT pg_advisory_xact_lock(:number)")
_SHARED_LOCK = sa.text("SELECT pg_advisory_xact_lock_shared(:number)")


class Postgres(Database):
    def __init__(self, location: str) -> None:
        url = _parse(location)
        try:
            super().__init__(url, name="in PostgreSQL", writers=6, pool_pre_ping=True, isolation_level="READ COMMITTED")
        except ImportError:
            raise MissingExtraError("A PostgreSQL store", "postgres") from None
        except ArgumentError:
            raise SetupError("the store's PostgreSQL URL has hosts or ports that cannot be read") from None
        sa.event.listen(self.engine, "connect", _configure)

    def explain(self, error: BaseException) -> str:
        # An error with no SQLSTATE is about the connection, and names hosts and users that are no client's business.
        return super().explain(error) if getattr(error, "sqlstate", None) else "the database cannot be reached"

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        # A commit, because psycopg forgets its prepared statements at each rollback.
        with (
            self.engine.connect() as connection,
            connection.execution_options(isolation_level="REPEATABLE READ").begin(),
        ):
            yield connection

    @contextmanager
    def writing(self, lock: Lock | None) -> Iterator[sa.Connection]:
        with self.engine.begin() as connection:
            if lock:
                number = int.from_bytes(lock.name[:8], signed=True)
                connection.execute(_SHARED_LOCK if lock.shared else _LOCK, {"number": number})
            yield connection


def _parse(location: str) -> sa.URL:
    unreadable = SetupError(
        "the store's URL must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any other @ written as %40"
    )
    # After a stray @, the rest of the password would be taken for a host, and shown in the error about that host.
    if location.count("@") > 1:
        raise unreadable
    try:
        url = sa.make_url(location)
    except (ArgumentError, ValueError):
        raise unreadable from None
    return url.set(drivername="postgresql+psycopg", query={**_CONNECTION_DEFAULTS, **url.query})


def _configure(connection: Any, _: object) -> None:
    connection.execute("; ".join(f"SET {setting}" for setting in _SETTINGS))
    connection.commit()
