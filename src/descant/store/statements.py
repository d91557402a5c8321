"""What the two SQL dialects spell differently, or limit."""

from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import sqlalchemy as sa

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
    module = import_module(f"sqlalchemy.dialects.{dialect}")  # only the one in use, which the connection has loaded
    statement: sa.Insert = module.insert(table).on_conflict_do_nothing()
    return statement.execution_options(preserve_rowcount=True)
