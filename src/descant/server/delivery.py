"""Takes one reply from the runner to an outlet.

Two tasks do that. The pump is the loop that every token passes through. The watcher wakes now and then, to fill a
silence with a heartbeat and to stop the pump if the client has left or no longer reads.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from time import monotonic

from descant.api import Encoder
from descant.config import Settings
from descant.errors import DescantError
from descant.runner import Progress
from descant.server.outlets import Outlet
from descant.server.ticket import Abandoned, Ticket, as_reported


class Delivery:
    def __init__(
        self, ticket: Ticket, prompt_ids: list[int], encoder: Encoder, outlet: Outlet, settings: Settings
    ) -> None:
        self._ticket = ticket
        self._prompt_ids = prompt_ids
        self._encoder = encoder
        self._outlet = outlet
        self._heartbeat = settings.heartbeat
        self._patience = settings.limits.client_timeout
        self._pumping: asyncio.Task[None] | None = None
        self._stopped_by: DescantError | None = None
        self._writes = 0  # that have begun. Counting them is cheaper than reading the clock for each.
        self._writing = False

    async def run(self, progress: AsyncGenerator[Progress, None]) -> None:
        """Deliver the reply. Every way out tells the outlet how it ended."""
        try:
            await self._pump_while_watching(progress)
            await self._outlet.end()
        except Exception as error:
            await self._fail(as_reported(error))

    def stop(self, reason: DescantError) -> None:
        """Stop the engine. This does nothing once the last token has arrived."""
        if self._pumping and not self._stopped_by:
            self._stopped_by = reason
            self._pumping.cancel()

    async def _fail(self, error: DescantError) -> None:
        self._ticket.error = error
        await self._outlet.fail(error)

    async def _pump_while_watching(self, progress: AsyncGenerator[Progress, None]) -> None:
        self._pumping = asyncio.create_task(self._pump(progress))
        watching = asyncio.create_task(self._watch())
        try:
            await self._pumping
        except asyncio.CancelledError:
            if not self._stopped_by:
                raise
            raise self._stopped_by from None
        except OSError:
            if not self._writing:
                raise
            raise Abandoned("the client left") from None  # how ASGI lets a server say so
        finally:
            watching.cancel()

    async def _pump(self, progress: AsyncGenerator[Progress, None]) -> None:
        feed = self._encoder.feed
        write = self._outlet.write
        ticket = self._ticket
        async with aclosing(progress):
            # Nothing is sent until the engine has accepted, so that a refusal can still be an HTTP status.
            accepted = await anext(progress)
            self._writing = True
            await self._outlet.open(self._prompt_ids)
            self._writes += 1
            await write(feed(*accepted))
            self._writing = False
            async for choice, events in progress:
                frames = feed(choice, events)
                if frames:
                    if ticket.first_token_at is None:
                        ticket.first_token_at = monotonic()
                    self._writes += 1
                    self._writing = True
                    await write(frames)
                    self._writing = False

    async def _watch(self) -> None:
        tick = min(self._heartbeat, self._patience) / 4
        writes_seen = 0
        quiet_since = monotonic()
        while not await self._outlet.is_abandoned(tick):
            if not writes_seen or writes_seen != self._writes:
                writes_seen = self._writes
                quiet_since = monotonic()
            quiet = monotonic() - quiet_since
            if self._writing and quiet > self._patience:
                self.stop(Abandoned("the client stopped reading", code="slow_reader"))
            elif not self._writing and quiet >= self._heartbeat / 2:
                quiet_since = monotonic()
                await self._outlet.write(self._encoder.heartbeat())
        self.stop(Abandoned("the client left, or cancelled the response"))
