"""Connections to one engine that wait for its next request.

That saves a request the round trip to connect, and over TLS the handshake.
"""

import asyncio
from time import monotonic
from typing import NamedTuple, cast

_IDLE_SECONDS = 3  # vLLM and SGLang close an idle connection after 5
_OLDEST_SECONDS = 30  # so that a balancer of connections sends work to a new replica, and none to one that it has left


class Spare(NamedTuple):
    transport: asyncio.Transport
    opened_at: float


class Spares:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._timers: dict[asyncio.Transport, asyncio.TimerHandle] = {}  # the latest last

    def keep(self, transport: asyncio.Transport, opened_at: float) -> None:
        if monotonic() - opened_at > _OLDEST_SECONDS:
            transport.abort()
            return
        transport.set_protocol(_Idle(self, transport, opened_at))
        transport.resume_reading()
        self._timers[transport] = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.drop, transport)

    def take(self) -> Spare | None:
        loop = asyncio.get_running_loop()
        if loop is not self._loop:  # the connections of another are of no use here, and cannot even be closed
            self._timers.clear()
            self._loop = loop
        while self._timers:
            transport, timer = self._timers.popitem()
            timer.cancel()
            if not transport.is_closing():
                return Spare(transport, cast(_Idle, transport.get_protocol()).opened_at)
        return None

    def drop(self, transport: asyncio.Transport) -> None:
        timer = self._timers.pop(transport, None)
        if timer:
            timer.cancel()
            transport.abort()

    def close(self) -> None:
        for transport in list(self._timers):
            self.drop(transport)


class _Idle(asyncio.Protocol):
    """A server has nothing to say on an idle connection but that it is over."""

    def __init__(self, spares: Spares, transport: asyncio.Transport, opened_at: float) -> None:
        self.opened_at = opened_at
        self._spares = spares
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._spares.drop(self._transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._spares.drop(self._transport)
