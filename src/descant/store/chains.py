"""Lists of items, as chains of entries that share their beginnings."""

from collections.abc import Sequence

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict

from descant.core.conversation import JsonObject
from descant.store.contents import Owner, decode, encode
from descant.store.expiry import CUTOFF, RESPONSE_EXPIRED
from descant.store.schema import contents, entries, responses
from descant.store.statements import batches, insert_missing


class Entry(Struct, frozen=True, gc=False):
    digest: bytes
    previous: bytes | None
    item_key: bytes
    item_id: bytes
    content: bytes


def _walk_back() -> sa.Executable:
    """The items from entry `after` (left out) to entry `end`."""
    columns = entries.c.previous, entries.c.item_id, entries.c.content
    wanted = entries.c.digest != sa.bindparam("after")
    last = sa.select(*columns, sa.literal_column("0", sa.Integer).label("distance"))
    walk = last.where(entries.c.digest == sa.bindparam("end"), wanted).cte("walk", recursive=True)
    walk = walk.union_all(sa.select(*columns, walk.c.distance + 1).where(entries.c.digest == walk.c.previous, wanted))
    json = sa.select(contents.c.json).where(contents.c.digest == walk.c.content).scalar_subquery()
    return sa.select(walk.c.item_id, json).order_by(walk.c.distance.desc())


def _unused_tail() -> sa.Executable:
    """The entries from `end` back to the first that a response or another branch still needs."""
    columns = entries.c.digest, entries.c.previous, entries.c.content
    follower = entries.alias("follower")
    followed = sa.exists().where(follower.c.previous == entries.c.digest)
    ends_response = sa.exists().where(responses.c.output_end == entries.c.digest)
    last = sa.select(*columns).where(entries.c.digest == sa.bindparam("end"), ~followed, ~ends_response)
    tail = last.cte("tail", recursive=True)
    branches = followed.where(follower.c.digest != tail.c.digest)
    tail = tail.union_all(sa.select(*columns).where(entries.c.digest == tail.c.previous, ~branches, ~ends_response))
    return sa.select(tail.c.digest, tail.c.content)


def _walk_on() -> sa.Executable:
    """The entries `digests` and all that follow them, each with whether an unexpired response ends there."""
    step = sa.select(entries.c.digest, entries.c.previous)
    walk = step.where(entries.c.digest.in_(sa.bindparam("digests", expanding=True))).cte("onward", recursive=True)
    walk = walk.union(step.where(entries.c.previous == walk.c.digest))
    ends_response = sa.exists().where(responses.c.output_end == walk.c.digest, ~RESPONSE_EXPIRED)
    return sa.select(walk.c.digest, walk.c.previous, ends_response.label("ends_response"))


_WALK_ON = _walk_on()
_WALK_BACK = _walk_back()
_UNUSED_TAIL = _unused_tail()
_WANTED = entries.c.digest.in_(sa.bindparam("digests", expanding=True))
_KNOWN = sa.select(entries.c.digest).where(_WANTED)
_DELETE = entries.delete().where(_WANTED)
_VERSIONS = (
    sa.select(entries.c.digest, entries.c.item_key, (entries.c.saved_at < CUTOFF).label("is_old"))
    .where(entries.c.item_key.in_(sa.bindparam("keys", expanding=True)))
    .order_by(entries.c.saved_at)
)
_ITEMS = sa.select(entries.c.item_id, contents.c.json).where(_WANTED, contents.c.digest == entries.c.content)


class Extension:
    """Entries that continue a chain, worked out without the database."""

    def __init__(self, owner: Owner, end: bytes | None) -> None:
        self._owner = owner
        self.end = end
        self.entries: list[Entry] = []
        self.json: dict[bytes, bytes] = {}

    def extend(self, items: Sequence[JsonObject]) -> bytes | None:
        """Add items, and return the chain's new end."""
        for item in items:
            json = encode({**item, "id": None})
            content, item_key = self._owner.digest(json), self._owner.key_for(item["id"])
            digest = self._owner.digest(item_key + content + (self.end or b""))
            self.entries.append(Entry(digest, self.end, item_key, encode(item["id"]), content))
            self.json[content] = json
            self.end = digest
        return self.end


def missing(connection: sa.Connection, chain: list[Entry]) -> list[Entry]:
    """The entries that are not stored yet. All that come before a stored one are stored too."""
    for batch in batches(range(len(chain), 0, -1)):
        known = set(connection.scalars(_KNOWN, {"digests": [chain[length - 1].digest for length in batch]}))
        for length in batch:
            if chain[length - 1].digest in known:
                return chain[length:]
    return chain


def add(connection: sa.Connection, chain: list[Entry]) -> None:
    for batch in batches(chain):
        insert_missing(connection, entries, [asdict(entry) for entry in batch])


def read(connection: sa.Connection, end: bytes | None, *, after: bytes | None = None) -> list[JsonObject]:
    if end is None:
        return []
    rows = connection.execute(_WALK_BACK, {"end": end, "after": after or b""}).all()
    return [_item(*row) for row in rows]


def find(connection: sa.Connection, owner: Owner, item_ids: Sequence[str], retention: float) -> dict[str, JsonObject]:
    """An id that was sent again with other content keeps its first meaning, until that expires."""
    found: list[JsonObject] = []
    for batch in batches(item_ids):
        digests = _first_versions(connection, [owner.key_for(item_id) for item_id in batch], retention)
        found += [_item(*row) for row in connection.execute(_ITEMS, {"digests": digests}).all()]
    return {item["id"]: item for item in found}


def _first_versions(connection: sa.Connection, item_keys: list[bytes], retention: float) -> list[bytes]:
    versions = connection.execute(_VERSIONS, {"keys": item_keys, "retention": retention}).all()
    in_use = _in_unexpired_history(connection, [version.digest for version in versions if version.is_old], retention)
    first: dict[bytes, bytes] = {}
    for version in versions:
        if not version.is_old or version.digest in in_use:
            first.setdefault(version.item_key, version.digest)
    return list(first.values())


def _in_unexpired_history(connection: sa.Connection, digests: list[bytes], retention: float) -> set[bytes]:
    """Those of `digests`, and of the entries after them, that lead to a response that has not expired."""
    in_use: set[bytes] = set()
    for batch in batches(digests):
        onward = connection.execute(_WALK_ON, {"digests": batch, "retention": retention}).all()
        unvisited = {entry.digest: entry.previous for entry in onward}
        for entry in onward:
            digest = entry.digest
            while entry.ends_response and digest in unvisited:
                in_use.add(digest)
                digest = unvisited.pop(digest)
    return in_use


def release(connection: sa.Connection, end: bytes | None) -> set[bytes]:
    """Remove what only a response that ended at `end` needed, and return the contents that it pointed at."""
    if end is None:
        return set()
    unused = connection.execute(_UNUSED_TAIL, {"end": end}).all()
    for batch in batches(unused):
        connection.execute(_DELETE, {"digests": [entry.digest for entry in batch]})
    return {entry.content for entry in unused}


def _item(item_id: bytes, json: bytes) -> JsonObject:
    return {**decode(json), "id": decode(item_id)}
