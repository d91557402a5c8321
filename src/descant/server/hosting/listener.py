"""Serving HTTP on a socket until told to stop."""

import asyncio
import socket
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import uvicorn

from descant.config import Settings, flag
from descant.errors import SetupError
from descant.server.app import app_for
from descant.server.hosting.connection import Connection
from descant.server.hosting.websocket import WebSocketConnection
from descant.server.opening import open_plan
from descant.server.plan import Plan
from descant.server.service import FAREWELL_SECONDS, Service

_BACKLOG = 4096
_KEEP_ALIVE_SECONDS = 75  # longer than the 60 of common load balancers, so that they close first


def bind(settings: Settings) -> socket.socket:
    """Take the port now, so that a clash shows before a model is loaded. Connections are refused until `serve`."""
    try:
        addresses = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = addresses[0]
        listener = socket.socket(family, kind, protocol)
    except (OSError, UnicodeError) as error:
        raise SetupError(f"{flag('host')}: cannot listen on {settings.host!r}: {error}") from None
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # Closing waits for unsent data, so only the kernel can drop a client that will never read it.
        milliseconds = min(int(settings.limits.client_timeout * 2000), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    try:
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise SetupError(f"cannot listen on {settings.host}, port {settings.port}: {error.strerror}") from None
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ":" in host:
        host = f"[{host}]"
    return f"http://{host}:{port}"


async def serve(
    plan: Plan,
    listener: socket.socket,
    *,
    on_ready: Callable[[Service], object],
    stop: asyncio.Event,
) -> None:
    """Serve until `stop` is set, and then drain."""
    settings = plan.settings
    async with open_plan(plan) as service:
        config = uvicorn.Config(
            app_for(service),
            interface="asgi3",
            http=partial(Connection, patience=settings.limits.client_timeout),  # type: ignore[arg-type]
            ws=WebSocketConnection,
            ws_max_size=settings.limits.max_body_bytes,
            ws_per_message_deflate=False,
            ws_ping_timeout=None,  # a busy client may answer late, and the kernel notices one that is gone
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=int(settings.limits.drain_timeout) + 2 * FAREWELL_SECONDS + 1,
        )
        server = _Server(config)
        listener.listen(_BACKLOG)
        serving = asyncio.create_task(server.serve([listener]))
        stopping = asyncio.create_task(stop.wait())
        on_ready(service)
        await asyncio.wait([serving, stopping], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        server.should_exit = True
        await asyncio.gather(serving, service.drain())


def run_loop(main: Coroutine[Any, Any, None]) -> None:
    try:
        from uvloop import run
    except ImportError:  # it has no build for Windows
        asyncio.run(main)
    else:
        run(main)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals alone. uvicorn would raise one again on its way out, before the engine and the store close."""
        yield
