"""The rows of conversations and their items. Each function runs inside one transaction.

Every change begins with the conversation's own row. So writers take turns, and none adds to a deleted conversation.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import sqlalchemy as sa

from descant.core.conversation import JsonObject
from descant.errors import NotFoundError
from descant.store.contents import Owner, decode, encode
from descant.store.expiry import CONVERSATION_EXPIRED
from descant.store.schema import Now, conversations
from descant.store.schema import conversation_items as items
from descant.store.statements import batches

_PAGE_BYTES = 32 << 20  # a hundred items could take gigabytes

_THIS = conversations.c.key == sa.bindparam("wanted")
_FIND = sa.select(conversations.c.json).where(_THIS, ~CONVERSATION_EXPIRED)
_UPDATE = conversations.update().where(_THIS).values(saved_at=Now())
_RESERVE = _UPDATE.values(added=conversations.c.added + sa.bindparam("count")).returning(conversations.c.added)
_DELETE = conversations.delete().where(_THIS)
_OLDEST_EXPIRED = sa.select(conversations.c.key).where(CONVERSATION_EXPIRED).order_by(conversations.c.saved_at).limit(1)

_ITS_ITEMS = items.c.conversation == sa.bindparam("wanted")
_NAMED = items.c.item_key.in_(sa.bindparam("item_keys", expanding=True))
_ITEM_SIZE = sa.func.length(items.c.json)
_SIZE = sa.select(sa.func.coalesce(sa.func.sum(_ITEM_SIZE), 0)).where(_ITS_ITEMS)
_READ = sa.select(items.c.json).where(_ITS_ITEMS)
_LAST_KEY = sa.select(items.c.item_key).where(_ITS_ITEMS).order_by(items.c.position.desc()).limit(1)
_POSITIONS = sa.select(items.c.position).where(_ITS_ITEMS, _NAMED)
_USED_KEYS = sa.select(items.c.item_key).where(_ITS_ITEMS, _NAMED)
_DELETE_ITEMS = items.delete().where(_ITS_ITEMS)
_FIND_ANYWHERE = (
    sa.select(items.c.json)
    .where(_NAMED, conversations.c.key == items.c.conversation, ~CONVERSATION_EXPIRED)
    .order_by(conversations.c.saved_at)
)


@dataclass(frozen=True)
class Addition:
    """Items for the end of a conversation."""

    conversation_id: str
    items: Sequence[JsonObject]
    summary_id: str | None = None  # of one among them that stands for all before it
    last_seen_id: str | None = None  # of the last item that its writer saw


class Page(NamedTuple):
    items: list[JsonObject]
    has_more: bool


class ConversationRows:
    def __init__(self, connection: sa.Connection, owner: Owner, conversation_id: str) -> None:
        self._connection = connection
        self._owner = owner
        self._this = {"wanted": owner.key_for(conversation_id)}

    def insert(self, conversation: JsonObject) -> None:
        self._connection.execute(conversations.insert(), {"key": self._this["wanted"], "json": encode(conversation)})

    def find(self, retention: float, *, hold: bool = False) -> JsonObject | None:
        """With `hold`, nobody else can change the conversation before the transaction ends."""
        statement = _FIND.with_for_update() if hold else _FIND
        json = self._connection.scalar(statement, {**self._this, "retention": retention})
        return decode(json) if json else None

    def replace(self, conversation: JsonObject) -> None:
        self._connection.execute(_UPDATE, {**self._this, "json": encode(conversation)})

    def delete(self) -> None:
        self._connection.execute(_DELETE, self._this)
        self._connection.execute(_DELETE_ITEMS, self._this)

    def add(self, addition: Addition) -> None:
        """A summary is left out if another turn has come in between, since it would erase that turn."""
        new_items = addition.items
        if addition.summary_id:
            self._connection.execute(_UPDATE, self._this)
            last_key = self._connection.scalar(_LAST_KEY, self._this)
            seen_key = addition.last_seen_id and self._owner.key_for(addition.last_seen_id)
            if last_key not in (None, seen_key):
                new_items = [item for item in new_items if item["id"] != addition.summary_id]
        self.append(new_items)

    def append(self, new_items: Sequence[JsonObject]) -> list[JsonObject]:
        """Add items in one piece, and give them as they were stored. A deleted conversation stays deleted."""
        end = self._connection.scalar(_RESERVE, {**self._this, "count": len(new_items)})
        if end is None or not new_items:
            return []
        stored = self._with_unused_ids(new_items, end - len(new_items))
        rows = [
            {
                "conversation": self._this["wanted"],
                "position": position,
                "item_key": self._owner.key_for(item["id"]),
                "json": encode(item),
            }
            for position, item in enumerate(stored, end - len(stored))
        ]
        self._connection.execute(items.insert(), rows)
        return stored

    def size(self) -> int:
        return int(self._connection.execute(_SIZE, self._this).scalar_one())

    def all_items(self) -> list[JsonObject]:
        return self._read(_READ.order_by(items.c.position))

    def page(self, after: str | None, limit: int, *, newest_first: bool) -> Page:
        position = items.c.position
        query = _READ.order_by(position.desc() if newest_first else position)
        if after is not None:
            start = self._position(after, param="after")
            query = query.where(position < start if newest_first else position > start)
        sizes = self._connection.scalars(query.with_only_columns(_ITEM_SIZE).limit(limit + 1), self._this).all()
        fitting = bisect_right(list(accumulate(sizes[:limit])), _PAGE_BYTES)
        count = max(fitting, 1)
        return Page(self._read(query.limit(count)), has_more=len(sizes) > count)

    def item(self, item_id: str) -> JsonObject:
        return self._read(_READ.where(items.c.position == self._position(item_id)))[0]

    def delete_item(self, item_id: str) -> None:
        self._connection.execute(_UPDATE, self._this)
        self._connection.execute(_DELETE_ITEMS.where(items.c.position == self._position(item_id)), self._this)

    def _read(self, query: sa.Executable) -> list[JsonObject]:
        return [decode(json) for json in self._connection.scalars(query, self._this).all()]

    def _position(self, item_id: str, param: str | None = None) -> int:
        position = self._connection.scalar(_POSITIONS, {**self._this, "item_keys": [self._owner.key_for(item_id)]})
        if position is None:
            raise NotFoundError(f"the conversation has no item {item_id!r}", param=param)
        return int(position)

    def _with_unused_ids(self, new_items: Sequence[JsonObject], first_position: int) -> list[JsonObject]:
        """An id names one item of a conversation. An item that brings a used id gets its position added to it."""
        renamed = []
        used = self._used_ids([item["id"] for item in new_items])
        for position, item in enumerate(new_items, first_position):
            item_id = item["id"]
            while item_id in used:
                item_id = f"{item_id}_{position}"
                used |= self._used_ids([item_id])
            used.add(item_id)
            renamed.append({**item, "id": item_id})
        return renamed

    def _used_ids(self, item_ids: Sequence[str]) -> set[str]:
        used: set[str] = set()
        for batch in batches(item_ids):
            by_key = {self._owner.key_for(item_id): item_id for item_id in batch}
            keys = self._connection.scalars(_USED_KEYS, {**self._this, "item_keys": list(by_key)})
            used.update(by_key[key] for key in keys)
        return used


def find_items(
    connection: sa.Connection, owner: Owner, item_ids: Sequence[str], retention: float
) -> dict[str, JsonObject]:
    """Items by id, from any of an owner's conversations. Of two with one id, the latest conversation's counts."""
    found = {}
    for batch in batches(item_ids):
        item_keys = [owner.key_for(item_id) for item_id in batch]
        for json in connection.scalars(_FIND_ANYWHERE, {"item_keys": item_keys, "retention": retention}).all():
            item = decode(json)
            found[item["id"]] = item
    return found


def delete_expired(connection: sa.Connection, retention: float) -> bool:
    """Delete one conversation, so that no save waits long. Returns whether there was one."""
    key = connection.scalar(_OLDEST_EXPIRED.with_for_update(), {"retention": retention})
    if key is None:
        return False
    connection.execute(_DELETE, {"wanted": key})
    connection.execute(_DELETE_ITEMS, {"wanted": key})
    return True
