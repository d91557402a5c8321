"""One connection: it reads the client's events, and runs the responses of each lane in their order."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TypeAlias

from starlette import status
from starlette.requests import HTTPConnection

from descant.core.conversation import JsonObject
from descant.errors import DescantError, RequestError, ShutdownError
from descant.server.repeats import check_repeats
from descant.server.service import Service
from descant.server.sockets.channel import Channel
from descant.server.sockets.events import Create, lane_named_in, read_create, refusal
from descant.server.sockets.memory import Memory
from descant.server.sockets.reply import Reply
from descant.server.sockets.steering import Steering, without_input
from descant.server.ticket import Abandoned, Ticket, as_reported
from descant.trace import layout
from descant.trace.redact import unreadable_body

LIFETIME_SECONDS = 3600  # as Open Responses has it. Clients then connect again, which also spreads them over workers.

_Task: TypeAlias = asyncio.Task[None]


class Session:
    def __init__(
        self, service: Service, connection: HTTPConnection, channel: Channel, memory: Memory, handshake: Ticket
    ) -> None:
        self._service = service
        self._connection = connection
        self._channel = channel
        self._memory = memory
        self._handshake = handshake
        self._steering = Steering(memory)
        self._tickets: set[Ticket] = set()
        self._at_work: set[_Task] = set()
        self._last_of_lane: dict[str | None, _Task] = {}
        self._closing: DescantError | None = None  # why no further response begins

    async def run(self) -> None:
        """Serve until the client leaves, the server stops or the time is up."""
        channel = self._channel
        reading = asyncio.create_task(self._read())
        watching = asyncio.create_task(self._abandon_when_left())
        stopping = asyncio.create_task(channel.stopping.wait())
        try:
            await asyncio.wait([watching, stopping], timeout=LIFETIME_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            self._closing = ShutdownError() if stopping.done() else _too_old()
            while self._at_work:
                await asyncio.wait(self._at_work)
            if stopping.done():
                await channel.close(status.WS_1012_SERVICE_RESTART)
            elif not channel.left.is_set():
                await channel.write(refusal(None, self._closing))
                await channel.close(status.WS_1000_NORMAL_CLOSURE)
        finally:
            for task in (reading, watching, stopping, *self._at_work):
                task.cancel()
            self._memory.clear()

    async def _abandon_when_left(self) -> None:
        await self._channel.left.wait()
        for ticket in self._tickets:
            if not ticket.is_accepted:  # after that, its delivery notices
                ticket.stopped_by = ticket.stopped_by or Abandoned("the client left")

    async def _read(self) -> None:
        try:
            while (message := await self._channel.read()) is not None:
                await self._take(message)
        finally:
            self._channel.left.set()

    async def _take(self, message: bytes) -> None:
        """Begin what a message asks for, or refuse it. A request that waits in its lane already counts as at work."""
        with ExitStack() as held:
            ticket = held.enter_context(self._ticket())
            try:
                held.enter_context(self._service.capacity.slot(ticket))
                event = await self._read_event(ticket, message)
                if event.get("type") == "response.steer":
                    await self._steer(ticket, event)
                else:
                    self._enqueue(ticket, read_create(event), held.pop_all())
            except Exception as error:
                ticket.error = as_reported(error)
                ticket.status = ticket.error.status
                await self._channel.write(refusal(lane_named_in(message), ticket.error))

    @contextmanager
    def _ticket(self) -> Iterator[Ticket]:
        ticket = Ticket("WEBSOCKET", route=self._handshake.route, traceparent=self._handshake.traceparent)
        ticket.owner = self._handshake.owner
        self._tickets.add(ticket)
        try:
            yield ticket
        finally:
            self._tickets.remove(ticket)
            ticket.status = ticket.status or Abandoned.status
            self._service.report(ticket)

    async def _read_event(self, ticket: Ticket, message: bytes) -> JsonObject:
        service = self._service
        service.access.socket_owner(self._connection)  # a reload may have withdrawn the key
        service.check_size(len(message), "the message")
        service.capacity.take_bytes(ticket, len(message))
        try:
            event = await service.decode(ticket, message)
        except RequestError:
            if service.settings.record:
                unreadable = await service.compute(ticket, partial(unreadable_body, message))
                ticket.traced = layout.Request("responses", {}, unreadable=unreadable)
            raise
        if service.settings.record:
            ticket.traced = layout.Request("responses", event)
        return event

    async def _steer(self, ticket: Ticket, event: JsonObject) -> None:
        ticket.traced = None  # the response that answers it has a trace
        repeated = without_input(event)
        try:
            await check_repeats(self._service, ticket, event)
            repeated = event
            answer = self._steering.accept(event, self._service.settings.limits.max_body_bytes)
            ticket.status = 202
        except RequestError as error:
            answer = self._steering.refuse(repeated, error)
            ticket.error = error
            ticket.status = error.status
        await self._channel.write(answer)

    def _enqueue(self, ticket: Ticket, create: Create, held: ExitStack) -> None:
        task = asyncio.create_task(self._run_in_lane(ticket, create, held, self._last_of_lane.get(create.lane)))
        self._at_work.add(task)
        self._last_of_lane[create.lane] = task

        def release(_: object) -> None:
            self._at_work.remove(task)
            if self._last_of_lane.get(create.lane) is task:
                del self._last_of_lane[create.lane]
            held.close()  # if the task was cancelled before it began

        task.add_done_callback(release)

    async def _run_in_lane(self, ticket: Ticket, create: Create, held: ExitStack, ahead: _Task | None) -> None:
        with held:
            if ahead:
                await asyncio.wait([ahead])
            await self._respond(ticket, create)
        size = ticket.size
        while successor := self._steering.successor(create.lane):
            await self._answer_steers(successor, size)

    async def _answer_steers(self, successor: Create, size: int) -> None:
        capacity = self._service.capacity
        with self._ticket() as ticket:
            if self._service.settings.record:
                ticket.traced = layout.Request("responses", successor.body)
            try:
                with capacity.slot(ticket):
                    capacity.take_bytes(ticket, size)
                    await self._respond(ticket, successor)
            except RequestError as error:
                await self._reply(ticket, successor).fail(error)

    async def _respond(self, ticket: Ticket, create: Create) -> None:
        reply = self._reply(ticket, create)
        if self._channel.left.is_set():
            await reply.fail(Abandoned("the client left"))
        elif self._closing:
            await reply.fail(self._closing)
        else:
            await reply.run()

    def _reply(self, ticket: Ticket, create: Create) -> Reply:
        return Reply(self._service, self._channel, self._memory, self._steering, ticket, create)


def _too_old() -> RequestError:
    problem = f"a WebSocket is served for {LIFETIME_SECONDS // 60} minutes; open a new one to continue"
    return RequestError(problem, code="websocket_connection_limit_reached")
