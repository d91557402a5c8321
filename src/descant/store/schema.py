"""The tables, and their version.

A response's history is a linked list of entries, one per item, and a response points at its last one. An entry's digest
covers its item and the entry before it, so equal histories are the same rows, whether a client names the previous
response or sends everything again. Rows of `entries` and `contents` never change, and go when nothing points at them.

A conversation of /v1/conversations can lose any of its items, so it is a numbered list in tables of its own. It shares
no row with a response: a replica of version 1, which may still run during an upgrade, would take that row for unused.

Every key is a digest that covers the owner. No query can therefore reach another owner's row.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from descant.errors import SetupError

VERSION = 2


class Now(FunctionElement[float]):
    """Unix time by the database's clock, the one clock that all replicas share."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400)"


@compiles(Now, "postgresql")
def _postgres_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


metadata = sa.MetaData()

version = sa.Table("descant_schema", metadata, sa.Column("version", sa.Integer, nullable=False))

contents = sa.Table(
    "descant_contents",
    metadata,
    sa.Column("digest", sa.LargeBinary, primary_key=True),
    sa.Column("json", sa.LargeBinary, nullable=False),
)

entries = sa.Table(
    "descant_entries",
    metadata,
    sa.Column("digest", sa.LargeBinary, primary_key=True),
    sa.Column("previous", sa.LargeBinary, index=True),
    sa.Column("item_key", sa.LargeBinary, nullable=False, index=True),
    # The id is kept apart, so that an item that comes back under a new id shares its content.
    sa.Column("item_id", sa.LargeBinary, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False, index=True),
    sa.Column("saved_at", sa.Double, nullable=False, default=Now()),
    sqlite_with_rowid=False,
)

responses = sa.Table(
    "descant_responses",
    metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("owner", sa.LargeBinary, nullable=False),
    # The response, with null in place of its output and its large fields.
    sa.Column("outline", sa.LargeBinary, nullable=False),
    # The last entry of the turns before, of this turn's input and of its output; null while the list is empty.
    sa.Column("past_end", sa.LargeBinary),
    sa.Column("input_end", sa.LargeBinary),
    sa.Column("output_end", sa.LargeBinary, index=True),
    sa.Column("saved_at", sa.Double, nullable=False, default=Now(), index=True),
)

large_fields = sa.Table(
    "descant_large_fields",
    metadata,
    sa.Column("response", sa.LargeBinary, primary_key=True),
    # Which of the outline's fields, counted from 0.
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False, index=True),
    sqlite_with_rowid=False,
)

# One row for each response that its writer has not finished.
runs = sa.Table(
    "descant_runs",
    metadata,
    sa.Column("response", sa.LargeBinary, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("cancel_requested", sa.Boolean, nullable=False, default=False),
    sa.Column("machine", sa.Text),
    sa.Column("process", sa.Integer, nullable=False),
    sa.Column("leased_until", sa.Double, nullable=False),
    sqlite_with_rowid=False,
)

frames = sa.Table(
    "descant_frames",
    metadata,
    sa.Column("response", sa.LargeBinary, primary_key=True),
    sa.Column("sequence", sa.BigInteger, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

conversations = sa.Table(
    "descant_conversations",
    metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("json", sa.LargeBinary, nullable=False),
    # How many items it has ever had, which is the position of the next.
    sa.Column("added", sa.BigInteger, nullable=False, default=0),
    sa.Column("saved_at", sa.Double, nullable=False, default=Now(), index=True),
)

conversation_items = sa.Table(
    "descant_conversation_items",
    metadata,
    sa.Column("conversation", sa.LargeBinary, primary_key=True),
    sa.Column("position", sa.BigInteger, primary_key=True),
    sa.Column("item_key", sa.LargeBinary, nullable=False),
    sa.Column("json", sa.LargeBinary, nullable=False),
    sa.Index("ix_descant_conversation_items_item_key", "item_key", "conversation", unique=True),
)


def prepare(connection: sa.Connection) -> None:
    """Bring the database to `VERSION`. The caller's lock keeps out other replicas that are starting."""
    if not sa.inspect(connection).has_table(version.name):
        metadata.create_all(connection)
        connection.execute(version.insert().values(version=VERSION))
    found = connection.execute(sa.select(version.c.version)).scalar_one()
    if found > VERSION:
        raise SetupError(
            f"the store was written by a newer Descant (schema version {found}; this one reads {VERSION}): "
            "upgrade Descant, or use another store"
        )
    # Migrations share this transaction, so each is all or nothing.
    if found < 2:
        metadata.create_all(connection, [conversations, conversation_items])
        connection.execute(version.update().values(version=2))
