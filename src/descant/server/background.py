"""Background responses. Their frames go to the store as server-sent events, and any replica streams them from there."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from descant.api.framing import SSE
from descant.api.responses import error_frame, failure_frames
from descant.errors import DescantError, NotFoundError, StoreError
from descant.server.exchange import Exchange
from descant.server.resolving import ResolvedRequest
from descant.server.ticket import Abandoned
from descant.store import Addition, Store

_BUSY_SECONDS = 0.05  # between writes, and between reads, while there are frames
_IDLE_SECONDS = 0.25  # while there are none; a cancellation is seen this soon


class StoreOutlet:
    """The response is announced before the engine has accepted it, so even a refusal has a stream to end."""

    def __init__(self, store: Store, owner: str, resolved: ResolvedRequest) -> None:
        encoder = resolved.request.encoder
        self._resolved = resolved
        self._store = store
        self._owner = owner
        self._encoder = encoder
        self._id = encoder.whole()["id"]
        self._frames = SSE.split(encoder.start(()))
        self._stored = 0
        self._flushing: asyncio.Task[bool] | None = None

    async def open(self, prompt_ids: Sequence[int]) -> None:
        """Do nothing, since it is open already."""

    async def write(self, frames: bytes) -> None:
        self.write_now(frames)

    def write_now(self, frames: bytes) -> bool:
        self._frames += SSE.split(frames)
        return True

    async def is_abandoned(self, seconds: float) -> bool:
        """Write frames to the store for this long. Its answers say whether any replica has cancelled the response."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while loop.time() < deadline:
            pause = _pause_after(self._frames)
            self._flushing = asyncio.create_task(self._flush())
            if await asyncio.shield(self._flushing):
                return True
            await asyncio.sleep(pause)
        return False

    async def end(self) -> None:
        addition = await self._resolved.addition(self._store, self._owner)
        await self._finish(self._encoder.end(), addition)

    async def fail(self, error: DescantError) -> None:
        if isinstance(error, Abandoned):
            self._encoder.cancel()
            await self.end()
        else:
            await self._finish(self._encoder.fail(error))

    async def _flush(self) -> bool:
        """Store the frames that wait, and say whether the response was cancelled."""
        frames = self._frames[:]
        try:
            cancelled = await self._store.append_events(self._owner, self._id, self._stored, frames)
        except StoreError:
            return False  # the frames wait for the next try
        del self._frames[: len(frames)]
        self._stored += len(frames)
        return cancelled

    async def _finish(self, last: bytes, addition: Addition | None = None) -> None:
        if self._flushing:
            await self._flushing
        frames = self._frames + SSE.split(last)
        with suppress(StoreError):  # the response's lease then runs out, and it reads as failed
            await self._store.finish(self._owner, self._encoder.whole(), self._stored, frames, addition)


async def follow(exchange: Exchange, store: Store, response_id: str, after: int) -> None:
    """Stream the frames numbered above `after`, until the response ends or the client leaves."""
    ticket = exchange.ticket
    await exchange.open_stream()
    try:
        while True:
            found = await store.read_events(ticket.owner, response_id, after)
            if found is None:
                raise NotFoundError("the response was deleted")
            frames, ended = found
            await exchange.write(b"".join(frames))
            after += len(frames)
            if ended:
                await exchange.close(await _missing_end(store, ticket.owner, response_id, after))
                return
            if ticket.stopped_by:
                raise ticket.stopped_by
            if await exchange.has_left(_pause_after(frames)):
                return
    except DescantError as error:
        ticket.error = error
        await exchange.close(error_frame(SSE, error, after + 1))


def _pause_after(frames: list[bytes]) -> float:
    if frames:
        return _BUSY_SECONDS
    return _IDLE_SECONDS


async def _missing_end(store: Store, owner: str, response_id: str, after: int) -> bytes:
    """Make up the last frames of a response whose writer was killed. Every reader makes the same ones."""
    response = await store.get(owner, response_id)
    if not response or response["status"] != "failed":
        return b""
    stored, _ = await store.read_events(owner, response_id, -1) or ([], True)
    if stored and stored[-1].startswith(b"event: response.failed"):
        return b""
    missing = SSE.split(failure_frames(SSE, response, len(stored)))
    already_sent = max(after + 1 - len(stored), 0)
    return b"".join(missing[already_sent:])
