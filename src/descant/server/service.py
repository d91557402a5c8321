"""All that a running server holds, and the steps that its routes share. It knows tickets, and nothing of HTTP."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from descant.api import Encoder, Options, Request
from descant.api.seal import Sealer
from descant.config import Settings, flag
from descant.core.conversation import Conversation
from descant.engines import Engine
from descant.errors import RequestError, ShutdownError
from descant.model import Model
from descant.runner import Job, Runner
from descant.server.capacity import Capacity
from descant.server.delivery import Delivery
from descant.server.images import ImageAdmission
from descant.server.metrics import Metrics
from descant.server.outlets import Outlet
from descant.server.request_log import log_request
from descant.server.seal_key import default_seal_key
from descant.server.ticket import Ticket
from descant.store import Store, open_store
from descant.trace.folder import TraceFolder
from descant.trace.recorder import Recorder, Served

T = TypeVar("T")

logger = logging.getLogger("descant")

FAREWELL_SECONDS = 1  # for a reply that is stopped to say so
NO_STORE = f"the server runs with {flag('store')} none"
_INLINE_BYTES = 16384  # about a millisecond of work, below which a thread costs more than it saves
_LARGE_BYTES = 1 << 20


@asynccontextmanager
async def open_service(model: Model, engine: Engine, settings: Settings) -> AsyncIterator["Service"]:
    """Start the engine and open the store, and close both afterwards."""
    sealer = Sealer(settings.seal_keys or [default_seal_key()])
    options = Options(sealer, settings.reasoning_field, settings.reasoning_events)
    traces = None
    if settings.record:
        traces = TraceFolder(settings.record, settings.record_bytes)

    async with AsyncExitStack() as stack:
        stack.push_async_callback(engine.close)
        store = None
        if (settings.store or "").lower() != "none":
            store = await open_store(settings.store, retention_days=settings.retention_days or None)
            stack.push_async_callback(store.close)
        runner = await Runner.start(model, engine, settings.policy, keep_steps=traces is not None)
        recorder = None
        if traces:
            recorder = Recorder(traces, runner, options, only_faults=settings.record_only_faults)
            stack.callback(recorder.close)
        large = stack.enter_context(ThreadPoolExecutor(1, "descant-large"))
        yield Service(settings, runner, store, options, recorder, large)


class Service:
    def __init__(
        self,
        settings: Settings,
        runner: Runner,
        store: Store | None,
        options: Options,
        recorder: Recorder | None,
        large: Executor,
    ) -> None:
        self.settings = settings
        self.runner = runner
        self.store = store
        self.options = options
        self.recorder = recorder
        self.metrics = Metrics()
        self.started = int(time.time())
        self.capacity = Capacity(settings.limits, self.metrics.running)
        self.images = ImageAdmission(runner, settings)
        self._large = large
        self._deliveries: set[Delivery] = set()
        self._draining = False

    @property
    def ready(self) -> bool:
        return self.runner.engine.ready and not self._draining

    def check_size(self, size: int, what: str = "the request body") -> None:
        limit = self.settings.limits.max_body_bytes
        if size > limit:
            problem = f"{what} is over {limit} bytes ({flag('max_body_bytes')})"
            raise RequestError(problem, code="request_too_large", status=413)

    async def compute(self, ticket: Ticket, work: Callable[[], T]) -> T:
        """Do work that grows with the size of a request, so that other streams keep flowing."""
        if ticket.size <= _INLINE_BYTES:
            return work()
        return await self.in_thread(ticket, work)

    async def prepare(self, ticket: Ticket, request: Request[Encoder]) -> Job:
        self._admit(ticket, request)
        self.capacity.take_places(ticket, request.choices)
        routing = replace(request.conversation.routing, request_id=ticket.id, traceparent=ticket.traceparent)
        conversation = replace(request.conversation, streamed=request.stream, routing=routing)
        if conversation.images:
            conversation = await self._admit_images(ticket, conversation)
        work = partial(self.runner.prepare, conversation, scope=ticket.owner, choices=request.choices)
        ticket.job = await self.in_thread(ticket, work)  # even a short schema can take long
        return ticket.job

    async def count_tokens(self, ticket: Ticket, request: Request[Encoder]) -> int:
        self._admit(ticket, request)
        conversation = request.conversation
        if conversation.images:
            conversation = self.images.without_unseen(conversation)
            self._note_ignored(ticket, ["images"])  # only the engine knows what they expand to
        work = partial(self.runner.count_tokens, conversation, scope=ticket.owner)
        return await self.in_thread(ticket, work)

    async def deliver(self, ticket: Ticket, job: Job, encoder: Encoder, outlet: Outlet) -> None:
        """Run a job, and write its reply to an outlet."""
        ticket.encoder = encoder
        delivery = Delivery(ticket, job, encoder, outlet, self.settings)
        self._deliveries.add(delivery)
        try:
            await delivery.run(self.runner.run(job))
        finally:
            self._deliveries.discard(delivery)

    def report(self, ticket: Ticket) -> None:
        """Count, log and trace a request that is over."""
        ended = time.monotonic()
        self.metrics.observe(ticket, ended)
        self.metrics.observe_history(self.runner.history.counts)
        log_request(ticket, ended)
        if self.recorder and ticket.traced:
            traced = replace(ticket.traced, ignored=list(ticket.ignored), skipped_tools=list(ticket.skipped_tools))
            served = Served(
                ticket.id, traced, ticket.started, ended, ticket.status, ticket.job, ticket.error, ticket.encoder
            )
            self.recorder.record(served)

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

    async def in_thread(self, ticket: Ticket, work: Callable[[], T]) -> T:
        """Large requests take turns, which bounds their memory and leaves the other threads to the rest."""
        executor = self._large if ticket.size > _LARGE_BYTES else None
        return await asyncio.get_running_loop().run_in_executor(executor, work)

    def _admit(self, ticket: Ticket, request: Request[Encoder]) -> None:
        count = len(request.conversation.tools)
        limit = self.settings.limits.max_tools
        if count > limit:
            raise RequestError(f"{count} tools are over the limit of {limit} ({flag('max_tools')})", param="tools")
        ticket.skipped_tools = tuple(map(_fit_for_a_header, request.intake.skipped_tools))
        if ticket.skipped_tools:
            names = ", ".join(ticket.skipped_tools)
            logger.warning("%s: skipped hosted tools that Descant cannot run: %s", ticket.id, names)
        routing = request.conversation.routing
        unhonoured = [name for name in ("priority", "cache_salt") if name not in self.runner.info.routing]
        self._note_ignored(ticket, [*request.intake.ignored, *(name for name in unhonoured if getattr(routing, name))])

    async def _admit_images(self, ticket: Ticket, conversation: Conversation) -> Conversation:
        def take_bytes(count: int) -> None:
            self.check_size(ticket.size + count, "the request, with the images that it names,")
            self.capacity.take_bytes(ticket, ticket.size + count)

        conversation = self.images.without_unseen(conversation)
        if not conversation.images:
            self._note_ignored(ticket, ["images"], f" ({self.runner.cannot_see or 'as the operator has chosen'})")
            return conversation
        conversation = await self.images.fetched(conversation, take_bytes)
        return await self.in_thread(ticket, partial(self.images.checked, conversation, ticket.owner))

    def _note_ignored(self, ticket: Ticket, paths: Sequence[str], cause: str = "") -> None:
        if paths:
            names = tuple(map(_fit_for_a_header, paths))
            ticket.ignored += names
            logger.warning("%s: ignored what Descant does not serve: %s%s", ticket.id, ", ".join(names), cause)

    async def _wait_until_idle(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.capacity.at_work and time.monotonic() < deadline:
            await asyncio.sleep(0.02)


def _fit_for_a_header(name: str) -> str:
    return re.sub(r"[^\w.\[\]-]", "_", name, flags=re.ASCII)
