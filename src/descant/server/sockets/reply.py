"""One response on a WebSocket, from its request to its last event."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from descant.core.conversation import JsonObject
from descant.core.events import Finish
from descant.core.heavy_json import encode_gradually
from descant.errors import DescantError, RequestError, StoreError
from descant.server.repeats import check_repeats
from descant.server.resolving import ResolvedRequest, resolve
from descant.server.service import Service
from descant.server.sockets.channel import Channel
from descant.server.sockets.events import Create, framing_of, refusal
from descant.server.sockets.memory import Memory
from descant.server.sockets.steering import Steering
from descant.server.ticket import Abandoned, Ticket, as_reported
from descant.store.contents import decode


class Reply:
    """It is also the outlet to which the response is delivered."""

    _resolved: ResolvedRequest

    def __init__(
        self, service: Service, channel: Channel, memory: Memory, steering: Steering, ticket: Ticket, create: Create
    ) -> None:
        self._service = service
        self._channel = channel
        self._memory = memory
        self._steering = steering
        self._ticket = ticket
        self._create = create
        self._previous_id = create.body.get("previous_response_id")
        self.write = channel.write
        self.write_now = channel.write_now
        self.is_abandoned = channel.has_left

    async def run(self) -> None:
        """Answer the request. Every way out tells the client how it ended."""
        try:
            await self._resolve()
            if self._create.generates:
                await self._generate()
            else:
                await self._only_remember()
        except Exception as error:
            await self.fail(as_reported(error))

    async def open(self, prompt_ids: Sequence[int]) -> None:
        self._ticket.status = 200
        encoder = self._resolved.request.encoder
        lost_steers = self._steering.begin(self._create, encoder.whole()["id"])
        await self.write(lost_steers + encoder.start(prompt_ids))

    async def end(self) -> None:
        await self._save()
        await self._remember()
        encoder = self._resolved.request.encoder
        await self.write(encoder.end() + self._steering.end(self._create, encoder.whole()))

    async def fail(self, error: DescantError) -> None:
        ticket = self._ticket
        ticket.error = error
        lane = self._create.lane
        lost_steers = self._steering.give_back(lane, str(error))
        if self._create.by_client:
            self._memory.forget_on(lane, self._previous_id)  # as Open Responses requires
        if isinstance(error, Abandoned):
            ticket.status = ticket.status or error.status
            self._channel.left.set()  # a client that no longer reads one lane reads none
        elif ticket.status is None:
            ticket.status = error.status
            await self.write(lost_steers)
            if self._create.by_client:
                await self.write(refusal(lane, error))
        else:
            frames = self._resolved.request.encoder.fail(error)
            if not isinstance(error, StoreError):
                with suppress(StoreError):  # the first failure is the one to report
                    await self._save()
            await self.write(lost_steers + frames)

    async def _resolve(self) -> None:
        service = self._service
        body = self._steering.steered(self._create)
        if self._ticket.traced:
            self._ticket.traced.body = body
        recent = {}
        if items := self._memory.items_of(self._previous_id):
            recent[str(self._previous_id)] = await service.in_thread(self._ticket, partial(decode, items))
        options = replace(service.options, framing=framing_of(self._create.lane))
        self._resolved = await resolve(service, self._ticket, body, options=options, recent=recent)
        await check_repeats(service, self._ticket, self._resolved.request.encoder.whole())
        if self._previous_id:
            _check_results(self._resolved.history, self._resolved.links.items)

    async def _generate(self) -> None:
        request = self._resolved.request
        work = await self._service.prepare(self._ticket, request)
        await self._service.deliver(self._ticket, work, request.encoder, self)

    async def _only_remember(self) -> None:
        """Make a response without output. It has no prompt, since many templates refuse one that lacks a question."""
        request = self._resolved.request
        self._service.choose_model(self._ticket, request.conversation.routing.model, generates=False)
        self._ticket.note_skipped_tools(request.intake.skipped_tools)
        self._ticket.note_ignored(request.intake.ignored)
        await self.open(())
        await self.write(request.encoder.feed(0, [Finish("stop")]))
        self._ticket.traced = None  # there is nothing to replay, and the next turn's trace has these items
        await self.end()

    async def _save(self) -> None:
        store = self._service.store
        if store is not None and self._resolved.links.store is not False:
            await self._resolved.save(store, self._ticket.owner)

    async def _remember(self) -> None:
        resolved = self._resolved
        response = resolved.request.encoder.whole()

        def all_items() -> bytes:
            items: list[JsonObject] = [*resolved.history, *resolved.new_items, *response["output"]]
            return encode_gradually(items)

        items = await self._service.compute(self._ticket, all_items)
        self._memory.remember(self._create.lane, response["id"], items, self._service.settings.limits)


def _check_results(history: list[JsonObject], items: list[JsonObject]) -> None:
    """A result of a call that was never made shows that the client has another past in mind than the server."""
    everything = [*history, *items]
    if any(item.get("type") == "compaction" for item in everything):  # which may stand for the call
        return
    made = {str(item.get("call_id")) for item in everything if item.get("type") != "function_call_output"}
    for place, item in enumerate(items):
        call_id = item.get("call_id")
        if call_id and str(call_id) not in made:
            raise RequestError(f"no call {call_id!r} precedes this result", param=f"input[{place}].call_id")
