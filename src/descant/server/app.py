"""The ASGI application. Every request passes through here once, and no layer stands between a token and the socket."""

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from descant.errors import NotFoundError, RequestError
from descant.server.access import Access
from descant.server.exchange import Exchange, as_reported
from descant.server.routes import ROUTES, Endpoint
from descant.server.service import Service

_PATTERNS = {route: compile_path(route)[0] for route in ROUTES}
_EXPOSED_HEADERS = ("x-request-id", "request-id", "retry-after", "x-descant-skipped-tools")


def create_app(service: Service) -> ASGIApp:
    access = Access(service.settings)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        try:
            _match(exchange)
            if exchange.route != "/health":
                exchange.owner = access.owner(exchange.request.headers)
            await _endpoint(exchange)(service, exchange)
        except Exception as error:
            await exchange.refuse(as_reported(error))
        finally:
            service.report(exchange)

    if origins := service.settings.cors_origins:
        return CORSMiddleware(app, origins, ["*"], ["*"], expose_headers=_EXPOSED_HEADERS)
    return app


def _match(exchange: Exchange) -> None:
    scope = exchange.request.scope
    path = scope["path"].removesuffix("/")
    for route, pattern in _PATTERNS.items():
        if found := pattern.match(path):
            exchange.route, scope["path_params"] = route, found.groupdict()
            return


def _endpoint(exchange: Exchange) -> Endpoint:
    request = exchange.request
    if request.headers.get("upgrade", "").lower() == "websocket":
        # Codex falls back to HTTP at once on this status, and only after many tries on any other.
        raise RequestError("WebSockets are not supported; use HTTP", code="websocket_not_supported", status=426)
    if not exchange.route:
        known = "/v1/chat/completions, /v1/responses and /v1/messages"
        raise NotFoundError(f"there is no route {request.scope['path']!r}; this server has {known}")
    endpoints = ROUTES[exchange.route]
    method = "GET" if request.method == "HEAD" else request.method  # uvicorn leaves out the body
    if method not in endpoints:
        allowed = exchange.headers["allow"] = ", ".join(endpoints)
        raise RequestError(
            f"{exchange.route} takes {allowed}, not {request.method}", code="method_not_allowed", status=405
        )
    return endpoints[method]
