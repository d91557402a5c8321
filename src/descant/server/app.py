"""The ASGI application. Every request passes through here once, and no layer stands between a token and the socket."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeAlias

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from descant.config import Settings
from descant.engines import Engine
from descant.errors import NotFoundError, RequestError
from descant.model import Model
from descant.server.exchange import Exchange
from descant.server.lifetime import Lifetime
from descant.server.routes import ROUTES, Endpoint
from descant.server.service import Service
from descant.server.sockets import Door, no_socket_here
from descant.server.ticket import Abandoned, as_reported

_EXPOSED_HEADERS = ("x-request-id", "request-id", "retry-after", "x-descant-skipped-tools", "x-descant-ignored")

_GetService: TypeAlias = Callable[[], Awaitable[Service]]


def create_app(model: Model, engine: Engine, **options: Any) -> "App":
    """Make an ASGI application that serves `model` from `engine`, to run alone or to mount in another.

    `options` are fields of `Settings`. Unless they say otherwise, the application writes no file.
    """
    return App(model, engine, library_settings(options))


def library_settings(options: dict[str, Any]) -> Settings:
    """Make the settings for a server inside another program, which takes a free port and writes no file unasked."""
    private: dict[str, Any] = {"port": 0, "store": "none", "seal_keys": (secrets.token_urlsafe(),)}
    return Settings(**private | options)


class App:
    """Descant as an ASGI application. It starts with its lifespan or, where that is not run, with its first request."""

    def __init__(self, model: Model, engine: Engine, settings: Settings) -> None:
        self._lifetime = Lifetime(model, engine, settings)
        self._serve = _routed(settings, self._lifetime.service_for_request, self.lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._serve(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, host: object = None) -> AsyncIterator[None]:
        """Start the engine and open the store, and at the end let replies finish before both are closed.

        An application in which this one is mounted can take it as its own `lifespan`, or enter it inside that.
        """
        await self._lifetime.start()
        try:
            yield
        finally:
            await self._lifetime.stop()


def app_for(service: Service) -> ASGIApp:
    """Make the application for a service that the caller has opened and will close."""

    async def get_service() -> Service:
        return service

    return _routed(service.settings, get_service, None)


def _routed(settings: Settings, get_service: _GetService, lifespan: Any) -> ASGIApp:
    routes = [Route(path, _Resource(path, endpoints, get_service)) for path, endpoints in ROUTES.items()]
    unknown = _Resource("", {}, get_service)
    router = Router(routes, redirect_slashes=False, default=unknown, lifespan=lifespan)
    door = Door(get_service)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":  # a client would not follow a redirect to the path without its last slash
            scope = {**scope, "path": scope["path"].removesuffix("/") or "/"}
        if scope["type"] == "websocket":
            await door(scope, receive, send)
        else:
            await router(scope, receive, send)

    if settings.cors_origins:
        return CORSMiddleware(app, settings.cors_origins, ["*"], ["*"], expose_headers=_EXPOSED_HEADERS)
    return app


class _Resource:
    """What the router calls for one route. It checks access, and answers any error in the API's own shape."""

    def __init__(self, route: str, endpoints: Mapping[str, Endpoint], get_service: _GetService) -> None:
        self._route = route
        self._endpoints = endpoints
        self._get_service = get_service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        ticket = exchange.ticket
        ticket.route = self._route
        service = None
        try:
            service = await self._get_service()
            exchange.patience = service.settings.limits.client_timeout
            if self._route != "/health":
                ticket.owner = service.access.owner(exchange.request)
            endpoint = self._endpoint(exchange)
            await endpoint(service, exchange)
        except Exception as error:
            with suppress(Abandoned):
                await exchange.refuse(as_reported(error))
        finally:
            exchange.stop_watching()
            if service is not None:
                service.report(ticket)

    def _endpoint(self, exchange: Exchange) -> Endpoint:
        request = exchange.request
        if request.headers.get("upgrade", "").lower() == "websocket":
            raise no_socket_here()
        if not self._endpoints:
            known = "/v1/chat/completions, /v1/responses and /v1/messages"
            raise NotFoundError(f"there is no route {exchange.path!r}; this server has {known}")
        method = "GET" if request.method == "HEAD" else request.method  # the ASGI server leaves out the body
        if method not in self._endpoints:
            allowed = ", ".join(self._endpoints)
            exchange.headers["allow"] = allowed
            problem = f"{self._route} takes {allowed}, not {request.method}"
            raise RequestError(problem, code="method_not_allowed", status=405)
        return self._endpoints[method]
