"""All that a running server holds, and the steps that its routes share. It knows tickets, and nothing of HTTP."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from descant.api import Encoder, Options, Request
from descant.api.seal import Sealer
from descant.config import Settings, flag
from descant.config.server import check_reloadable
from descant.core.bulk import without_collector
from descant.core.conversation import Conversation, JsonObject
from descant.core.heavy_json import encode_gradually
from descant.core.large_json import tree_of
from descant.core.packed_ids import PackedIds
from descant.errors import RequestError, ShutdownError
from descant.runner import Shortcut
from descant.server.access import Access
from descant.server.bodies import decode_at_once, decode_body
from descant.server.capacity import Capacity
from descant.server.delivery import Delivery
from descant.server.fleet import Fleet
from descant.server.metrics import Metrics
from descant.server.outlets import Outlet
from descant.server.plan import Plan
from descant.server.request_log import log_request
from descant.server.rounds import Rounds, Work, plan_work, prompt_as_planned
from descant.server.served_model import ServedModel
from descant.server.thread_pool import ThreadPool
from descant.server.ticket import Ticket
from descant.store import Store
from descant.trace.recorder import Served
from descant.trace.rounds import with_rounds

if TYPE_CHECKING:
    from descant.server.spans import Spans

T = TypeVar("T")

FAREWELL_SECONDS = 1  # for a reply that is stopped to say so
NO_STORE = f"the server runs with {flag('store')} none"
_INLINE_BYTES = 16384  # about a millisecond of work, below which a thread costs more than it saves
_LARGE_BYTES = 1 << 20


class Service:
    def __init__(
        self,
        settings: Settings,
        fleet: Fleet,
        store: Store | None,
        sealer: Sealer,
        spans: "Spans | None",
        threads: ThreadPool,
    ) -> None:
        self.fleet = fleet
        self.store = store
        self.metrics = Metrics()
        self.started = int(time.time())
        self.capacity = Capacity(settings.limits, self.metrics.running)
        self._sealer = sealer
        self._spans = spans
        self._threads = threads
        self._deliveries: set[Delivery] = set()
        self._due: list[Shortcut] = []  # those with frames to write
        self._draining = False
        self._adopt(settings)

    @property
    def ready(self) -> bool:
        return self.fleet.ready and not self._draining

    async def reload(self, plan: Plan) -> None:
        """Serve a changed plan, or raise and go on with the old. Requests at work end as they began."""
        check_reloadable(self.settings, plan.settings)
        await self.fleet.apply(plan.models, self.options)
        self._adopt(plan.settings)

    def check_size(self, size: int, what: str = "the request body") -> None:
        limit = self.settings.limits.max_body_bytes
        if size > limit:
            problem = f"{what} is over {limit} bytes ({flag('max_body_bytes')})"
            raise RequestError(problem, code="request_too_large", status=413)

    def choose_model(self, ticket: Ticket, name: str, *, generates: bool = True) -> ServedModel:
        """Find the model that a request names. It stays open until the request is reported."""
        served = self.fleet.find(name)
        served.requests += 1
        ticket.model = served
        if self._spans and generates:
            self._spans.begin(ticket, served.name)
        return served

    async def compute(self, ticket: Ticket, work: Callable[[], T]) -> T:
        """Do work that grows with the size of a request, so that other streams keep flowing."""
        if ticket.size <= _INLINE_BYTES:
            return work()
        if ticket.trees:  # reading it makes as many objects again, nearly all of them for a moment
            work = partial(without_collector, work)
        return await self.in_thread(ticket, work)

    async def decode(self, ticket: Ticket, data: bytes) -> JsonObject:
        limits = self.settings.limits
        body = decode_at_once(data, limits)
        if body is None:
            body, tree = await self.in_thread(ticket, partial(decode_body, data, limits))
            if tree:
                ticket.trees.append(tree)
        return body

    async def take_stored(self, ticket: Ticket, items: list[JsonObject]) -> None:
        """Count the items that a request draws from the store towards its size."""
        size = await self.in_thread(ticket, lambda: sum(len(encode_gradually(item)) for item in items))
        self.capacity.take_bytes(ticket, ticket.size + size)
        if size > _LARGE_BYTES:
            ticket.trees.append(await self.in_thread(ticket, partial(tree_of, items)))

    async def in_thread(self, ticket: Ticket, work: Callable[[], T]) -> T:
        run = self._threads.run_large if ticket.size > _LARGE_BYTES else self._threads.run
        return await run(partial(ticket.unless_stopped, work), lambda: ticket.stopped_by is None)

    async def prepare(self, ticket: Ticket, request: Request[Encoder]) -> Work:
        await self.fleet.learn_of(request.conversation.routing.model)
        served = self.choose_model(ticket, request.conversation.routing.model)
        self._admit(ticket, request, served)
        self.capacity.take_places(ticket, request.choices)
        routing = ticket.routed(request.conversation.routing)
        conversation = replace(request.conversation, streamed=request.stream, routing=routing)
        if conversation.images:
            conversation = await self._admit_images(ticket, conversation, served)
        rounds = Rounds(ticket, served.runner, partial(self.in_thread, ticket), request.choices)
        work = await plan_work(request, conversation, rounds)
        ticket.is_accepted = True
        return work

    async def prompt_ids(self, ticket: Ticket, request: Request[Encoder]) -> PackedIds:
        """Give the ids of the prompt that `prepare` would write, even of one that is too long."""
        conversation = request.conversation
        served = self.choose_model(ticket, conversation.routing.model, generates=False)
        self._admit(ticket, request, served)
        if conversation.images:
            conversation = served.images.without_unseen(conversation)
            ticket.note_ignored(["images"])  # only the engine knows what they expand to
        rounds = Rounds(ticket, served.runner, partial(self.in_thread, ticket))
        return await prompt_as_planned(request, conversation, rounds)

    async def deliver(self, ticket: Ticket, work: Work, encoder: Encoder, outlet: Outlet) -> None:
        """Do a request's work, and write its reply to an outlet."""
        ticket.encoder = encoder
        delivery = Delivery(ticket, work, encoder, outlet, self.settings, self._due)
        self._deliveries.add(delivery)
        try:
            await delivery.run()
        finally:
            self._deliveries.discard(delivery)

    def report(self, ticket: Ticket) -> None:
        """Count, log and trace a request that is over."""
        ended = time.monotonic()
        self.metrics.observe(ticket, ended)
        log_request(ticket, ended)
        if self._spans:
            self._spans.end(ticket)
        if ticket.traced:
            self._record(ticket, ended)
        if ticket.model:
            ticket.model.requests -= 1
        ticket.release()

    async def drain(self) -> None:
        """Let the requests at work finish. Those that cannot in time end with an error."""
        self._draining = True
        await self._wait_until_idle(self.settings.limits.drain_timeout)
        for delivery in self._deliveries:
            delivery.stop(ShutdownError())
        await self._wait_until_idle(FAREWELL_SECONDS)
        for ticket in self.capacity.at_work:  # still uploading, or following a response that runs elsewhere
            ticket.stopped_by = ShutdownError()
        await self._wait_until_idle(FAREWELL_SECONDS)

    def _adopt(self, settings: Settings) -> None:
        self.settings = settings
        self.access = Access(settings)
        self.options = Options(
            self._sealer, settings.reasoning_field, settings.reasoning_events, mcp_servers=settings.mcp_urls
        )
        self.capacity.limits = settings.limits

    def _admit(self, ticket: Ticket, request: Request[Encoder], served: ServedModel) -> None:
        if ticket.trees:
            ticket.trees[0].hold(request.conversation.messages)
        count = len(request.conversation.tools)
        limit = self.settings.limits.max_tools
        if count > limit:
            raise RequestError(f"{count} tools are over the limit of {limit} ({flag('max_tools')})", param="tools")
        ticket.note_skipped_tools(request.intake.skipped_tools)
        routing = request.conversation.routing
        unhonoured = [name for name in ("priority", "cache_salt") if name not in served.runner.info.routing]
        ticket.note_ignored([*request.intake.ignored, *(name for name in unhonoured if getattr(routing, name))])

    async def _admit_images(self, ticket: Ticket, conversation: Conversation, served: ServedModel) -> Conversation:
        def take_bytes(count: int) -> None:
            self.check_size(ticket.size + count, "the request, with the images that it names,")
            self.capacity.take_bytes(ticket, ticket.size + count)

        def note_broken(error: RequestError) -> None:
            if "images" not in ticket.ignored:
                ticket.note_ignored(["images"], str(error))

        conversation = served.images.without_unseen(conversation)
        if not conversation.images:
            ticket.note_ignored(["images"], served.runner.cannot_see)
            return conversation
        conversation = await served.images.fetched(conversation, take_bytes)
        return await self.in_thread(ticket, partial(served.images.checked, conversation, ticket.owner, note_broken))

    def _record(self, ticket: Ticket, ended: float) -> None:
        """A request that was refused before it had a model is written by any model's recorder."""
        assert ticket.traced is not None
        recorders = (served.recorder for served in (ticket.model, *self.fleet.models) if served)
        recorder = next(filter(None, recorders), None)
        if recorder:
            traced = replace(ticket.traced, ignored=list(ticket.ignored), skipped_tools=list(ticket.skipped_tools))
            served = Served(
                ticket.id,
                traced,
                ticket.started,
                ended,
                ticket.status,
                None,
                ticket.error,
                ticket.encoder,
                self._other_model(ticket),
            )
            for each in with_rounds(served, ticket.jobs, is_plain=ticket.is_plain):
                recorder.record(each)

    def _other_model(self, ticket: Ticket) -> str | None:
        if ticket.model:
            return None if ticket.model.recorder else ticket.model.name
        return "" if len(self.fleet.models) > 1 else None

    async def _wait_until_idle(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.capacity.at_work and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
