"""Takes one reply from the runner to an outlet.

Two tasks do that. The pump writes all that does not take the runner's shortcut. The watcher wakes now and then, to fill
a silence with a heartbeat and to stop the pump if the client has left or no longer reads.
"""

import asyncio
from contextlib import aclosing
from time import monotonic

from descant.api import Encoder
from descant.config import Settings
from descant.core.events import Event
from descant.errors import DescantError
from descant.runner import Shortcut
from descant.server.outlets import Outlet
from descant.server.rounds import Work
from descant.server.ticket import Abandoned, Ticket, as_reported

_MOST_EVENTS = 500  # that are written before other streams get their turn


class Delivery:
    def __init__(
        self, ticket: Ticket, work: Work, encoder: Encoder, outlet: Outlet, settings: Settings, due: list[Shortcut]
    ) -> None:
        self._ticket = ticket
        self._work = work
        self._encoder = encoder
        self._outlet = outlet
        self._shortcut = Shortcut(encoder.extend, outlet.write_now, due) if outlet.write_now else None
        self._heartbeat = settings.heartbeat
        self._patience = settings.limits.client_timeout
        self._pumping: asyncio.Task[None] | None = None
        self._stopped_by: DescantError | None = None
        self._writes = 0  # that have begun. Counting them is cheaper than reading the clock for each.
        self._writing = False

    async def run(self) -> None:
        """Deliver the reply. Every way out tells the outlet how it ended."""
        try:
            await self._pump_while_watching()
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

    async def _pump_while_watching(self) -> None:
        self._pumping = asyncio.create_task(self._pump())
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
            self._close_shortcut()

    async def _pump(self) -> None:
        async with aclosing(self._work.run(self._shortcut)) as progress:
            # Nothing is sent until the engine has accepted, so that a refusal can still be an HTTP status.
            accepted = await anext(progress)
            self._writing = True
            await self._outlet.open(self._work.prompt_ids)
            opening = self._encoder.feed(*accepted)
            await self._write(opening)
            # The shortcut notes no time of a first token. It can carry that token only if a block has begun here.
            if not opening:
                self._open_shortcut()
            async for choice, events in progress:
                while len(events) > _MOST_EVENTS:
                    await self._send(choice, events[:_MOST_EVENTS])
                    events = events[_MOST_EVENTS:]
                    await asyncio.sleep(0)
                await self._send(choice, events)

    async def _send(self, choice: int, events: list[Event]) -> None:
        frames = self._encoder.feed(choice, events)
        if frames:
            if self._ticket.first_token_at is None:
                self._ticket.first_token_at = monotonic()
            await self._write(frames)
            self._open_shortcut()

    async def _write(self, frames: bytes) -> None:
        self._close_shortcut()
        self._writes += 1
        self._writing = True
        await self._outlet.write(frames)
        self._writing = False

    async def _watch(self) -> None:
        tick = min(self._heartbeat, self._patience) / 4
        writes_seen = 0
        quiet_since = monotonic()
        while not await self._outlet.is_abandoned(tick):
            writes = self._writes + (self._shortcut.writes if self._shortcut else 0)
            if not writes_seen or writes_seen != writes:
                writes_seen = writes
                quiet_since = monotonic()
            quiet = monotonic() - quiet_since
            if self._writing and quiet > self._patience:
                self.stop(Abandoned("the client stopped reading", code="slow_reader"))
            elif not self._writing and quiet >= self._heartbeat / 2:
                quiet_since = monotonic()
                await self._beat()
        self.stop(Abandoned("the client left, or cancelled the response"))

    async def _beat(self) -> None:
        was_open = self._shortcut is not None and self._shortcut.is_open
        self._close_shortcut()
        await self._outlet.write(self._encoder.heartbeat())
        if was_open:
            self._open_shortcut()

    def _open_shortcut(self) -> None:
        if self._shortcut:
            self._shortcut.open()

    def _close_shortcut(self) -> None:
        if self._shortcut:
            self._shortcut.close()
