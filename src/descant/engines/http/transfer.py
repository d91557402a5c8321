"""One HTTP request and its response, on a connection of their own.

Every token passes through here, so httptools parses straight from the socket and a read is one bare future. A general
client costs about twice as much. Nothing else of one is wanted: closing the connection is how an engine is told to
stop, and llama-server breaks connections that are reused.
"""

import asyncio
import math
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from descant.engines.http.failures import StalledError, UnavailableError
from descant.errors import EngineError

_BACKLOG_BYTES = 32768  # beyond this, what a slow caller has not read stays with the engine
_FRAMING = (b"content-length", b"transfer-encoding")


class Transfer(asyncio.Protocol):
    """It fails once `deadline` has passed. Moving that costs nothing: one timer looks at it every `interval`."""

    def __init__(self, request: bytes, interval: float) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.deadline = math.inf
        self.patience = 0.0  # the seconds that `deadline` stands for
        self._request = request
        self._interval = interval
        self._loop = asyncio.get_running_loop()
        self._parts: list[bytes] = []
        self.on_body = self._parts.append
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        self._backlog = 0
        self._framed = False
        self._error: EngineError | None = None
        self._transport: asyncio.Transport | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.head: asyncio.Future[None] = self._loop.create_future()  # done once `status` is set, or never can be
        self._waiter: asyncio.Future[bytes] | None = None
        self._arrival: asyncio.Future[None] | None = None

    def allow(self, seconds: float) -> None:
        self.patience = seconds
        self.deadline = self._loop.time() + seconds
        if self._timer is None:
            self._watch()

    def read(self) -> asyncio.Future[bytes]:
        """Give all of the body that has arrived since the last read, or nothing at its end."""
        waiter = self._waiter = self._loop.create_future()
        if self._parts or self._parser is None:
            if self._backlog > _BACKLOG_BYTES and self._transport is not None:
                self._transport.resume_reading()
            self._backlog = 0
            self._deliver()
        return waiter

    async def readable(self) -> None:
        """Wait until `read` would not. Unlike a read, this can be cancelled without losing anything."""
        if not self._parts and self._parser is not None:
            self._arrival = self._loop.create_future()
            await self._arrival

    async def read_all(self, limit: int) -> bytes:
        body = bytearray()
        while len(body) < limit and (data := await self.read()):
            body += data
        return bytes(body)

    def close(self, error: EngineError | None = None) -> None:
        """What has arrived can still be read. After it comes `error`, or else the end."""
        if self._parser is None:
            return
        self._parser = None
        self._error = error
        if self._transport is not None:
            self._transport.abort()
            self._transport = None
        if self._timer is not None:
            self._timer.cancel()
        if not self.head.done():
            self.head.set_result(None)
        self._announce_arrival()
        self._deliver()

    def _announce_arrival(self) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)

    def _deliver(self) -> None:
        waiter = self._waiter
        self._waiter = None
        if waiter is None or waiter.done():
            return
        if self._error is not None and not self._parts:
            waiter.set_exception(self._error)
        else:
            waiter.set_result(b"".join(self._parts))
            self._parts.clear()

    def _watch(self) -> None:
        left = self.deadline - self._loop.time()
        if left <= 0:
            self.close(StalledError(self.patience))
        elif self._parser is not None:
            self._timer = self._loop.call_later(min(left, self._interval), self._watch)

    # Called by the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if self._parser is None:
            transport.close()
            return
        self._transport = cast(asyncio.Transport, transport)
        if hasattr(transport, "set_read_buffer_limits"):
            # While reading is paused, TLS reads on into a buffer, which uvloop drops if the engine then closes without
            # close_notify. With these limits it stops at the first byte that waits, and so never meets the end early.
            transport.set_read_buffer_limits(high=1, low=0)
        self._transport.write(self._request)
        self._request = b""

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            return
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self.close(UnavailableError("the engine's answer is not HTTP"))
        if not self._parts:
            return
        if self._waiter is not None:
            self._deliver()
            return
        self._announce_arrival()
        self._backlog += len(data)
        if self._backlog > _BACKLOG_BYTES and self._transport is not None:
            self._transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        if exc is None and self.status and not self._framed:  # such a body ends with its connection
            self.close()
        else:
            self.close(UnavailableError("the connection to the engine broke"))

    # Called by the parser, as is `on_body`.

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value
        self._framed |= name.lower() in _FRAMING

    def header(self, name: bytes) -> str | None:
        """Give a header of the response, unless it could not be passed on."""
        value = self.headers.get(name, b"").decode("latin-1")
        return value if value and value.isascii() and value.isprintable() else None

    def on_headers_complete(self) -> None:
        if self._parser is None or self.head.done():
            return
        status = self._parser.get_status_code()
        if status >= 200:
            self.status = status
            self.head.set_result(None)

    def on_message_complete(self) -> None:
        if self.status:  # not an interim answer, such as 100 Continue
            self.close()
