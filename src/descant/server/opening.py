"""Opens all that a server holds, and closes it afterwards."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing
from typing import TYPE_CHECKING

from descant.api.seal import Sealer
from descant.config import Settings, flag
from descant.engines import Engine
from descant.errors import MissingExtraError
from descant.model import Model
from descant.server.fleet import Fleet
from descant.server.plan import Plan, plan_for
from descant.server.seal_key import default_seal_key
from descant.server.service import Service
from descant.server.thread_pool import ThreadPool
from descant.store import open_store
from descant.trace.folder import TraceFolder

if TYPE_CHECKING:
    from descant.server.spans import Spans


def open_service(model: Model, engine: Engine, settings: Settings) -> AbstractAsyncContextManager[Service]:
    return open_plan(plan_for(model, engine, settings))


@asynccontextmanager
async def open_plan(plan: Plan) -> AsyncIterator[Service]:
    """Open the store, load the models and start their engines."""
    settings = plan.settings
    sealer = Sealer(settings.seal_keys or [default_seal_key()])
    traces = None
    if settings.record:
        traces = TraceFolder(settings.record, settings.record_bytes)

    async with AsyncExitStack() as stack:
        spans = None
        if settings.otel:
            spans = _open_spans()
            stack.callback(spans.close)
        store = None
        if (settings.store or "").lower() != "none":
            store = await open_store(settings.store, retention_days=settings.retention_days or None)
            stack.push_async_callback(store.close)
        fleet = Fleet(traces)
        stack.push_async_callback(fleet.close)
        threads = stack.enter_context(closing(ThreadPool()))
        service = Service(settings, fleet, store, sealer, spans, threads)
        await fleet.apply(plan.models, service.options)
        yield service


def _open_spans() -> "Spans":
    try:
        from descant.server.spans import Spans
    except ImportError:
        raise MissingExtraError(flag("otel"), "otel") from None
    return Spans()
