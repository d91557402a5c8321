"""What the two SQL dialects spell differently, or limit."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

T = TypeVar("T")

_BATCH_SIZE = 500


def batches(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Pieces that fit in one statement's parameters."""
    return (values[start : start + _BATCH_SIZE] for start in range(0, len(values), _BATCH_SIZE))


def insert_missing(connection: sa.Connection, table: sa.Table, rows: Sequence[dict[str, Any]]) -> int:
    """Insert the rows whose primary key is new, and count them."""
    return connection.execute(_insert(connection.dialect.name, table), rows).rowcount if rows else 0


@cache
def _insert(dialect: str, table: sa.Table) -> sa.Insert:
    statement = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    return statement.on_conflict_do_nothing().execution_options(preserve_rowcount=True)
