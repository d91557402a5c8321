"""Conversations as the server uses them. Each method is a transaction."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from descant.core.conversation import JsonObject
from descant.errors import NotFoundError
from descant.store.contents import Owner
from descant.store.conversations import ConversationRows, Page
from descant.store.database import Database

T = TypeVar("T")


class StoredConversation:
    """One conversation of one owner. All but `create` raise NotFoundError if it is not stored, or has expired."""

    def __init__(self, database: Database, retention: float, owner: Owner, conversation_id: str) -> None:
        self._database = database
        self._retention = retention
        self._owner = owner
        self._id = conversation_id

    async def create(self, conversation: JsonObject, items: Sequence[JsonObject]) -> None:
        def create(connection: Connection) -> None:
            rows = ConversationRows(connection, self._owner, self._id)
            rows.insert(conversation)
            rows.append(items)

        await self._database.write(create)

    async def get(self) -> JsonObject:
        return await self._read(lambda _, conversation: conversation)

    async def set_metadata(self, metadata: dict[str, str]) -> JsonObject:
        def change(rows: ConversationRows, conversation: JsonObject) -> JsonObject:
            changed = conversation | {"metadata": metadata}
            rows.replace(changed)
            return changed

        return await self._write(change)

    async def delete(self) -> None:
        await self._write(lambda rows, _: rows.delete())

    async def append(self, items: Sequence[JsonObject]) -> list[JsonObject]:
        """Returns the items as they were stored: one whose id was in use has another."""
        return await self._write(lambda rows, _: rows.append(items))

    async def size(self) -> int:
        """The bytes of all its items."""
        return await self._read(lambda rows, _: rows.size())

    async def items(self) -> list[JsonObject]:
        return await self._read(lambda rows, _: rows.all_items())

    async def page(self, after: str | None, limit: int, *, newest_first: bool) -> Page:
        return await self._read(lambda rows, _: rows.page(after, limit, newest_first=newest_first))

    async def item(self, item_id: str) -> JsonObject:
        return await self._read(lambda rows, _: rows.item(item_id))

    async def delete_item(self, item_id: str) -> JsonObject:
        """Returns the conversation."""

        def delete(rows: ConversationRows, conversation: JsonObject) -> JsonObject:
            rows.delete_item(item_id)
            return conversation

        return await self._write(delete)

    async def _read(self, work: Callable[[ConversationRows, JsonObject], T]) -> T:
        return await self._database.read(partial(self._if_stored, work=work, hold=False))

    async def _write(self, work: Callable[[ConversationRows, JsonObject], T]) -> T:
        return await self._database.write(partial(self._if_stored, work=work, hold=True))

    def _if_stored(self, connection: Connection, work: Callable[[ConversationRows, JsonObject], T], hold: bool) -> T:
        rows = ConversationRows(connection, self._owner, self._id)
        conversation = rows.find(self._retention, hold=hold)
        if conversation is None:
            raise NotFoundError(f"no conversation {self._id!r} is stored", code="conversation_not_found")
        return work(rows, conversation)
