"""Lets a WebSocket in, or answers its handshake with an error."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from descant.api.wire import openai_error
from descant.config import flag
from descant.errors import DescantError, RequestError
from descant.server.exchange import Exchange
from descant.server.service import Service
from descant.server.sockets.channel import Channel
from descant.server.sockets.memory import Memories, Memory
from descant.server.sockets.session import Session
from descant.server.ticket import Ticket, as_reported

_ROUTE = "/v1/responses"


def no_socket_here() -> RequestError:
    """Codex falls back to HTTP at once on this status, and only after many tries on any other."""
    problem = f"a WebSocket is served only on {_ROUTE}, and only by a server that can upgrade to one; use HTTP"
    return RequestError(problem, code="websocket_not_supported", status=426)


class Door:
    """The ASGI application for all of a worker's WebSockets."""

    def __init__(self, get_service: Callable[[], Awaitable[Service]]) -> None:
        self._get_service = get_service
        self._memories = Memories()
        self._open = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._open += 1
        try:
            with suppress(OSError, WebSocketDisconnect):  # the client left during the handshake
                await self._serve(scope, receive, send)
        finally:
            self._open -= 1

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        socket = WebSocket(scope, receive, send)
        handshake = Exchange({**scope, "type": "http", "method": "GET"}, receive, send)  # to read it as a request
        ticket = handshake.ticket
        service = None
        try:
            service = await self._get_service()
            self._admit(service, socket, ticket, handshake.path)
            ticket.status = 101
        except Exception as error:
            ticket.error = as_reported(error)
            ticket.status = ticket.error.status
            await _decline(socket, ticket.error, handshake.headers)
            return
        finally:
            if service is not None:
                service.report(ticket)
        await socket.accept(headers=[(b"x-request-id", ticket.id.encode())])
        await Session(service, socket, Channel(scope, receive, send), Memory(self._memories), ticket).run()

    def _admit(self, service: Service, socket: WebSocket, ticket: Ticket, path: str) -> None:
        if path == _ROUTE:
            ticket.route = _ROUTE
        ticket.owner = service.access.socket_owner(socket)
        if path != _ROUTE:
            raise no_socket_here()
        limit = service.settings.limits.max_requests
        if self._open > limit:
            problem = f"the server keeps no more than {limit} WebSockets open ({flag('max_requests')})"
            raise RequestError(problem, code="rate_limit_exceeded", status=429)


async def _decline(socket: WebSocket, error: DescantError, headers: dict[str, str]) -> None:
    if "websocket.http.response" in socket.scope.get("extensions", {}):
        response = JSONResponse(openai_error(error), error.status, headers)
        del response.headers["content-length"]  # older uvicorn adds its own, and clients refuse two
        await socket.send_denial_response(response)
    else:
        await socket.close()
