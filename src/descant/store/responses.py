"""Taking a response apart into rows, and putting it together again. Each function runs inside one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from descant.core.conversation import JsonObject
from descant.errors import NotFoundError, StoreError
from descant.store import chains, contents, runs, schema
from descant.store.contents import Owner, decode, encode
from descant.store.conversations import Addition, ConversationRows
from descant.store.expiry import RESPONSE_EXPIRED
from descant.store.schema import Now, large_fields, responses
from descant.store.statements import insert_missing

# Below this, a pointer to a shared copy would save little.
_LARGE_FIELD_BYTES = 256
_EXPIRY_BATCH = 50
_ABANDONED_MESSAGE = "The server that was generating this response stopped before it finished."

_THIS = responses.c.key == sa.bindparam("response")
_FIND = sa.select(*responses.c["outline", "past_end", "input_end", "output_end"]).where(_THIS)
_FIND_AND_HOLD = _FIND.with_for_update()
_FIND_UNEXPIRED = _FIND.where(~RESPONSE_EXPIRED)
_UPDATE = responses.update().where(_THIS).values(saved_at=Now())
_DELETE = responses.delete().where(_THIS).returning(responses.c.output_end)
_ITS_FIELDS = large_fields.c.response == sa.bindparam("response")
_READ_FIELDS = sa.select(large_fields.c.position, schema.contents.c.json).where(
    _ITS_FIELDS, schema.contents.c.digest == large_fields.c.content
)
_DELETE_FIELDS = large_fields.delete().where(_ITS_FIELDS).returning(large_fields.c.content)


class Stored(NamedTuple):
    outline: bytes
    past_end: bytes | None
    input_end: bytes | None
    output_end: bytes | None


@dataclass(frozen=True)
class Saving:
    """A response to be written. It has a lease while it is unfinished, and no `input_items` to keep the stored ones."""

    owner: Owner
    response: JsonObject
    input_items: Sequence[JsonObject] | None = None
    previous_id: str | None = None
    lease_seconds: float | None = None
    addition: Addition | None = None  # what its conversation gains in the same transaction

    @property
    def key(self) -> bytes:
        return self.owner.key_for(self.response["id"])


class _Rows:
    """A turn, taken apart."""

    def __init__(self, saving: Saving, past_end: bytes | None, input_start: bytes | None) -> None:
        self._chain = chains.Extension(saving.owner, input_start)
        input_end = self._chain.extend(saving.input_items or [])
        output_end = self._chain.extend(saving.response["output"])
        outline = {**saving.response, "output": None}
        self._fields: list[dict[str, bytes | int]] = []
        self._field_json: dict[bytes, bytes] = {}
        for position, name in enumerate(outline):
            if len(json := encode(outline[name])) >= _LARGE_FIELD_BYTES:
                digest = saving.owner.digest(json)
                self._fields.append({"response": saving.key, "position": position, "content": digest})
                self._field_json[digest] = json
                outline[name] = None
        self.stored = Stored(encode(outline), past_end, input_end, output_end)

    def add_parts(self, connection: sa.Connection) -> None:
        new = chains.missing(connection, self._chain.entries)
        values = {entry.content: self._chain.json[entry.content] for entry in new}
        contents.add(connection, values | self._field_json)
        chains.add(connection, new)
        insert_missing(connection, large_fields, self._fields)


def find(connection: sa.Connection, key: bytes, *, hold: bool = False) -> Stored | None:
    """With `hold`, the response cannot be deleted before the transaction ends."""
    row = connection.execute(_FIND_AND_HOLD if hold else _FIND, {"response": key}).first()
    return Stored._make(row) if row else None


def find_unexpired(connection: sa.Connection, key: bytes, retention: float) -> Stored | None:
    row = connection.execute(_FIND_UNEXPIRED, {"response": key, "retention": retention}).first()
    return Stored._make(row) if row else None


def insert(connection: sa.Connection, saving: Saving) -> bool:
    """Write a turn whose id is new, or else do nothing and return False. This removes no rows."""
    if runs.find(connection, saving.key):
        return False
    past_end = None
    if saving.previous_id is not None:
        if previous := find(connection, saving.owner.key_for(saving.previous_id)):
            past_end = previous.output_end
        elif find(connection, saving.key):
            return False
        else:
            raise NotFoundError(
                "the previous response is no longer stored",
                param="previous_response_id",
                code="previous_response_not_found",
            )
    rows = _Rows(saving, past_end, past_end)
    if not insert_missing(
        connection, responses, [{"key": saving.key, "owner": saving.owner.key, **rows.stored._asdict()}]
    ):
        return False
    rows.add_parts(connection)
    if saving.lease_seconds is not None:
        runs.lease(connection, saving.key, saving.lease_seconds)
    _add_to_conversation(connection, saving)
    return True


def replace(connection: sa.Connection, saving: Saving) -> bool:
    """Write a turn over its stored version, after the same earlier turns. False if it has been deleted."""
    old = find(connection, saving.key, hold=True)
    if old is None:
        return False
    run = runs.find(connection, saving.key, hold=True)
    if run and run.state == runs.State.ABANDONED:
        raise StoreError("the response was reported as failed while this server could not reach the store")
    rows = _Rows(saving, old.past_end, old.input_end if saving.input_items is None else old.past_end)
    old_fields = set(connection.scalars(_DELETE_FIELDS, {"response": saving.key}))
    connection.execute(_UPDATE, {"response": saving.key, **rows.stored._asdict()})
    rows.add_parts(connection)
    contents.release(connection, old_fields | chains.release(connection, old.output_end))
    if saving.lease_seconds is None:
        runs.end(connection, saving.key)
    else:
        runs.lease(connection, saving.key, saving.lease_seconds)
    if run:  # Otherwise the response had ended already, and this is a second try of a write that did succeed.
        _add_to_conversation(connection, saving)
    return True


def _add_to_conversation(connection: sa.Connection, saving: Saving) -> None:
    """This comes last in its transaction, so that whoever holds a conversation's row waits for nothing else."""
    if saving.addition:
        ConversationRows(connection, saving.owner, saving.addition.conversation_id).add(saving.addition)


def assemble(connection: sa.Connection, key: bytes, stored: Stored, run: runs.RunRecord | None) -> JsonObject:
    response: JsonObject = decode(stored.outline)
    names = list(response)
    for position, json in connection.execute(_READ_FIELDS, {"response": key}).all():
        response[names[position]] = decode(json)
    response["output"] = chains.read(connection, stored.output_end, after=stored.input_end)
    if run and run.state == runs.State.ABANDONED:
        response.update(status="failed", error={"code": "server_error", "message": _ABANDONED_MESSAGE})
    return response


def delete(connection: sa.Connection, key: bytes) -> bool:
    deleted = connection.execute(_DELETE, {"response": key}).first()
    if deleted is None:
        return False
    runs.delete(connection, key)
    fields = set(connection.scalars(_DELETE_FIELDS, {"response": key}))
    contents.release(connection, fields | chains.release(connection, deleted.output_end))
    return True


def owners_with_expired(connection: sa.Connection, retention: float) -> list[bytes]:
    owners = sa.select(responses.c.owner).where(RESPONSE_EXPIRED).distinct()
    return list(connection.scalars(owners, {"retention": retention}))


def delete_expired(connection: sa.Connection, owner_key: bytes, retention: float) -> bool:
    """Delete a few, so that no save waits long. Returns whether more may be left."""
    expired = sa.select(responses.c.key).where(responses.c.owner == owner_key, RESPONSE_EXPIRED)
    oldest = expired.order_by(responses.c.saved_at).limit(_EXPIRY_BATCH)
    keys = connection.scalars(oldest, {"retention": retention}).all()
    for key in keys:
        delete(connection, key)
    return len(keys) == _EXPIRY_BATCH
