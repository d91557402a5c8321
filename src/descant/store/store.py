"""The store as the server uses it: each method is a transaction, and two chores run in the background."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from descant.core.conversation import JsonObject
from descant.errors import NotFoundError, SetupError, StoreError
from descant.store import chains, conversations, responses, runs
from descant.store.contents import Owner
from descant.store.conversation_store import StoredConversation
from descant.store.conversations import Addition
from descant.store.database import Database, Lock
from descant.store.location import database_at
from descant.store.responses import Saving, Stored

T = TypeVar("T")

UNFINISHED = ("queued", "in_progress")
_RENEWALS_PER_LEASE = 5
_TRIES_TO_FINISH = 20  # which take two leases


async def open_store(
    location: str | None,
    *,
    retention_days: float | None = 30,
    lease_interval: float = 1,
    sweep_interval: float = 600,
) -> "Store":
    """Open a path, `sqlite:///...` or `postgresql://...`; None is a file in the user's state folder.

    Leases are renewed every `lease_interval` seconds, and last five times as long. What was last written over
    `retention_days` ago cannot be read, and is deleted within `sweep_interval` seconds; None keeps it for ever.
    """
    if retention_days is not None and not 0 < retention_days < math.inf:
        raise SetupError(f"the store's retention must be a positive number of days, not {retention_days}")
    database = database_at(location)
    try:
        await database.open()
    except BaseException:
        await database.close()
        raise
    return Store(database, retention_days, lease_interval, sweep_interval)


class Store:
    """One owner never sees or affects another's rows. A failure is a StoreError, and the next call starts afresh."""

    def __init__(
        self, database: Database, retention_days: float | None, lease_interval: float, sweep_interval: float
    ) -> None:
        self._database = database
        self._retention = math.inf if retention_days is None else retention_days * 24 * 3600
        self._lease_seconds = lease_interval * _RENEWALS_PER_LEASE
        self._leased: set[bytes] = set()
        self._chores = [
            asyncio.create_task(_repeat(partial(self._renew_leases, self._lease_seconds), lease_interval)),
            asyncio.create_task(_repeat(self._sweep, sweep_interval)),
        ]

    def conversation(self, owner: str, conversation_id: str) -> StoredConversation:
        return StoredConversation(self._database, self._retention, Owner(owner), conversation_id)

    async def save(
        self,
        owner: str,
        response: JsonObject,
        input_items: list[JsonObject],
        previous_id: str | None,
        addition: Addition | None = None,
    ) -> None:
        """Insert or replace, durably. `input_items` are this turn's only. An `addition` is made with it, and once.

        A response that is queued or in progress is leased to this store until it is saved in another state or
        finished. Raises NotFoundError if a new response's `previous_id` is not stored.
        """
        unfinished = response["status"] in UNFINISHED
        lease_seconds = self._lease_seconds if unfinished else None
        saving = Saving(Owner(owner), response, input_items, previous_id, lease_seconds, addition)
        if not unfinished:
            await self._write_ending(saving.key, self._insert_or_replace(saving))
        elif await self._insert_or_replace(saving):
            self._leased.add(saving.key)

    async def save_after(
        self,
        owner: str,
        response: JsonObject,
        input_items: list[JsonObject],
        previous_id: str | None,
        history: Sequence[JsonObject],
    ) -> None:
        """Save a turn that follows another. If that has been deleted meanwhile, its `history` is saved with this."""
        try:
            await self.save(owner, response, input_items, previous_id)
        except NotFoundError:
            await self.save(owner, response, [*history, *input_items], None)

    async def get(self, owner: str, response_id: str) -> JsonObject | None:
        return await self._read_settled(Owner(owner).key_for(response_id), responses.assemble)

    async def delete(self, owner: str, response_id: str) -> bool:
        """Later turns keep their whole history. Returns whether the response was there."""
        keys = Owner(owner)
        key = keys.key_for(response_id)

        def delete(connection: Connection) -> bool:
            was_readable = responses.find_unexpired(connection, key, self._retention) is not None
            return responses.delete(connection, key) and was_readable

        return await self._database.write(delete, Lock(keys.key))

    async def history(self, owner: str, response_id: str) -> list[JsonObject] | None:
        """The input and output of every turn, up to and including this response's output."""
        return await self._read_chain(owner, response_id, lambda stored: stored.output_end)

    async def input_items(self, owner: str, response_id: str) -> list[JsonObject] | None:
        """The history without this response's own output."""
        return await self._read_chain(owner, response_id, lambda stored: stored.input_end)

    async def items(self, owner: str, item_ids: Iterable[str]) -> dict[str, JsonObject]:
        """Items of responses and of conversations, by id. Unknown ids are left out."""
        keys = Owner(owner)
        wanted = list(item_ids)

        def find(connection: Connection) -> dict[str, JsonObject]:
            found = chains.find(connection, keys, wanted, self._retention)
            others = [item_id for item_id in wanted if item_id not in found]
            return found | conversations.find_items(connection, keys, others, self._retention)

        return await self._database.read(find)

    async def append_events(self, owner: str, response_id: str, first_sequence: int, events: list[bytes]) -> bool:
        """Add frames to a saved response. Returns whether to stop: it was cancelled, deleted or given up as failed."""
        key = Owner(owner).key_for(response_id)

        def append(connection: Connection) -> bool:
            if responses.find(connection, key, hold=bool(events)) is None:
                return True
            run = runs.find(connection, key, hold=bool(events))
            if run is None or run.state == runs.State.RUNNING:
                runs.add_frames(connection, key, first_sequence, events)
            return run is not None and run.should_stop

        return await (self._database.write(append) if events else self._database.read(append))

    async def read_events(self, owner: str, response_id: str, after: int) -> tuple[list[bytes], bool] | None:
        """The frames numbered above `after`, and whether they are the last. A dead writer leaves no closing frame."""

        def read(connection: Connection, key: bytes, _: Stored, run: runs.RunRecord | None) -> tuple[list[bytes], bool]:
            return runs.read_frames(connection, key, after), run is None or run.state != runs.State.RUNNING

        return await self._read_settled(Owner(owner).key_for(response_id), read)

    async def finish(
        self,
        owner: str,
        response: JsonObject,
        first_sequence: int,
        events: list[bytes],
        addition: Addition | None = None,
    ) -> None:
        """Write a saved response's final form, its last frames and its `addition` together.

        Nobody else has the reply, so a store that fails is tried for a while. After that, it comes to read as failed.
        """
        saving = Saving(Owner(owner), response, addition=addition)

        def write(connection: Connection) -> None:
            if responses.replace(connection, saving):
                runs.add_frames(connection, saving.key, first_sequence, events)

        await self._write_ending(
            saving.key, self._persist(partial(self._database.write, write, Lock(saving.owner.key)))
        )

    async def request_cancel(self, owner: str, response_id: str) -> bool:
        """Returns whether the response exists. One that has ended is left as it is."""
        key = Owner(owner).key_for(response_id)

        def request(connection: Connection) -> bool:
            runs.request_cancel(connection, key)
            return responses.find_unexpired(connection, key, self._retention) is not None

        return await self._database.write(request)

    async def close(self) -> None:
        """Responses that are still leased read as failed from now on."""
        for chore in self._chores:
            chore.cancel()
        await asyncio.wait(self._chores)
        with suppress(StoreError):  # The leases then run out by themselves.
            await self._renew_leases(-self._lease_seconds)
        await self._database.close()

    async def _insert_or_replace(self, saving: Saving) -> bool:
        if await self._database.write(partial(responses.insert, saving=saving), Lock(saving.owner.key, shared=True)):
            return True
        return await self._database.write(partial(responses.replace, saving=saving), Lock(saving.owner.key))

    async def _persist(self, write: Callable[[], Awaitable[None]]) -> None:
        for _ in range(_TRIES_TO_FINISH - 1):
            with suppress(StoreError):
                return await write()
            await asyncio.sleep(self._lease_seconds / _RENEWALS_PER_LEASE / 2)
        return await write()

    async def _write_ending(self, key: bytes, write: Awaitable[object]) -> None:
        """The lease ends even if the write fails, or the response would read as running for ever."""
        try:
            await write
        finally:
            self._leased.discard(key)

    async def _read_chain(
        self, owner: str, response_id: str, end: Callable[[Stored], bytes | None]
    ) -> list[JsonObject] | None:
        def read(connection: Connection) -> list[JsonObject] | None:
            stored = responses.find_unexpired(connection, Owner(owner).key_for(response_id), self._retention)
            return chains.read(connection, end(stored)) if stored else None

        return await self._database.read(read)

    async def _read_settled(
        self, key: bytes, view: Callable[[Connection, bytes, Stored, runs.RunRecord | None], T]
    ) -> T | None:
        """Read a response. If its writer is gone, record that first, so that all readers agree from then on."""

        def read(connection: Connection) -> tuple[T | None, bool]:
            stored = responses.find_unexpired(connection, key, self._retention)
            run = runs.find(connection, key)
            return view(connection, key, stored, run) if stored else None, run is not None and run.orphaned

        result, orphaned = await self._database.read(read)
        if orphaned:
            await self._database.write(partial(runs.abandon_if_orphaned, key=key))
            result, _ = await self._database.read(read)
        return result

    async def _renew_leases(self, seconds: float) -> None:
        if self._leased:
            await self._database.write_now(partial(runs.renew, keys=list(self._leased), seconds=seconds))

    async def _sweep(self) -> None:
        await self._database.write(runs.forget_deleted)
        retention = self._retention
        if retention == math.inf:
            return
        for owner_key in await self._database.read(partial(responses.owners_with_expired, retention=retention)):
            delete_some = partial(responses.delete_expired, owner_key=owner_key, retention=retention)
            while await self._database.write(delete_some, Lock(owner_key)):
                pass
        while await self._database.write(partial(conversations.delete_expired, retention=retention)):
            pass


async def _repeat(chore: Callable[[], Awaitable[None]], interval: float) -> None:
    while True:
        with suppress(StoreError):  # It has been logged, and the next round tries again.
            await chore()
        await asyncio.sleep(interval)
