"""Puts Descant's routes into vLLM's application, and keeps its service open for as long as that runs."""

from argparse import Namespace
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from prometheus_client import REGISTRY, Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from descant.plugins.vllm.engine import InProcessEngine
from descant.plugins.vllm.setup import log_with_vllm, served_model, settings_beside, warn_of_unused
from descant.server.app import app_for
from descant.server.metrics import Metrics
from descant.server.opening import open_service
from descant.server.routes import ROUTES

_APIS = ("/v1/chat/completions", "/v1/responses", "/v1/messages")


class Mount:
    """The ASGI application behind each of those routes. vLLM serves no request until `start` has returned."""

    _serve: ASGIApp

    def __init__(self, app: Starlette) -> None:
        self._state = app.state
        self._held = AsyncExitStack()
        self._their_lifespan = app.router.lifespan_context
        app.router.lifespan_context = self._lifespan
        routes = [Route(path, self, methods=list(ROUTES[path])) for path in ROUTES if path.startswith(_APIS)]
        app.router.routes[:0] = routes  # the first route that matches gets the request

    async def start(self, client: Any, state: Any, args: Namespace) -> None:
        log_with_vllm()
        warn_of_unused(args)
        settings = settings_beside(args)
        model = served_model(client, state)
        engine = InProcessEngine(client, state.openai_serving_models, state.openai_serving_chat.override_max_tokens)
        service = await self._held.enter_async_context(open_service(model, engine, settings))
        self._held.push_async_callback(service.drain)
        self._serve = app_for(service)

        collector = _Reported(service.metrics)
        REGISTRY.register(collector)
        self._held.callback(REGISTRY.unregister, collector)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # vLLM's middleware has dealt with the origin. Without a key, Descant would refuse every one.
        headers = [header for header in scope["headers"] if header[0] != b"origin"]
        load = int(self._state.enable_server_load_tracking and scope["path"].endswith(_APIS))
        self._state.server_load_metrics += load
        try:
            await self._serve({**scope, "headers": headers}, receive, send)
        finally:
            self._state.server_load_metrics -= load

    @asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[Any]:
        async with self._their_lifespan(app) as state, self._held:
            yield state


class _Reported(Collector):
    """Adds Descant's metrics to vLLM's /metrics. With several API servers, vLLM finds them in its folder instead."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics

    def describe(self) -> Iterable[Metric]:
        """Claim no names. Read from text, a counter and its time of creation would claim the same one."""
        return ()

    def collect(self) -> Iterable[Metric]:
        return text_string_to_metric_families(self._metrics.report().decode())
