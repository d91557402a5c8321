"""Where a reply goes: down a stream, or into one body."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol, TypeAlias

from descant.api import Encoder
from descant.core.conversation import JsonObject
from descant.errors import DescantError, StoreError
from descant.runner import WriteNow
from descant.runner.turn import LONG_TURN
from descant.server.exchange import Exchange
from descant.server.ticket import Abandoned

# Makes a reply durable. It runs before the client is told that the reply is over.
Keep: TypeAlias = Callable[[], Awaitable[None]]


class Outlet(Protocol):
    """It is opened, written to, and then ended or failed. `fail` may also come first, or after an `end` that raised."""

    @property
    def write_now(self) -> WriteNow | None:
        """None under a server that offers only ASGI, where every write must be awaited."""

    async def open(self, prompt_ids: Sequence[int]) -> None: ...

    def write(self, frames: bytes) -> Awaitable[None]: ...

    async def is_abandoned(self, seconds: float) -> bool:
        """Wait this long at most to learn that nobody wants the reply."""

    async def end(self) -> None: ...

    async def fail(self, error: DescantError) -> None: ...


async def keep_nothing() -> None:
    """Do nothing, for a reply that is not stored."""


class _HttpOutlet:
    def __init__(self, exchange: Exchange, encoder: Encoder, keep: Keep) -> None:
        self._exchange = exchange
        self._encoder = encoder
        self._keep = keep

    async def is_abandoned(self, seconds: float) -> bool:
        return await self._exchange.has_left(seconds)


class WholeOutlet(_HttpOutlet):
    async def open(self, prompt_ids: Sequence[int]) -> None:
        self._encoder.start(prompt_ids)

    async def write(self, frames: bytes) -> None:
        """Drop the frames, since the encoder keeps all that they say for the whole reply."""

    def write_now(self, frames: bytes) -> bool:
        return True

    async def end(self) -> None:
        await self._keep()
        if self._exchange.ticket.usage.output_tokens > LONG_TURN:
            whole = await asyncio.to_thread(self._encoder.whole)
        else:
            whole = self._encoder.whole()
        await self._exchange.answer(whole)

    async def fail(self, error: DescantError) -> None:
        await self._exchange.refuse(error)


class ReshapingOutlet(WholeOutlet):
    def __init__(self, exchange: Exchange, encoder: Encoder, reshape: Callable[[JsonObject], JsonObject]) -> None:
        super().__init__(exchange, encoder, keep_nothing)
        self._reshape = reshape

    async def end(self) -> None:
        await self._exchange.answer(self._reshape(self._encoder.whole()))


class StreamOutlet(_HttpOutlet):
    def __init__(self, exchange: Exchange, encoder: Encoder, keep: Keep) -> None:
        super().__init__(exchange, encoder, keep)
        self.write = exchange.write
        self.write_now = exchange.write_now

    async def open(self, prompt_ids: Sequence[int]) -> None:
        await self._exchange.open_stream()
        await self.write(self._encoder.start(prompt_ids))

    async def end(self) -> None:
        await self._keep()
        await self._exchange.close(self._encoder.end())

    async def fail(self, error: DescantError) -> None:
        if self._exchange.ticket.status is None or isinstance(error, Abandoned):
            await self._exchange.refuse(error)
            return
        frames = self._encoder.fail(error)
        if not isinstance(error, StoreError):
            with suppress(StoreError):  # the first failure is the one to report
                await self._keep()
        await self._exchange.close(frames)
