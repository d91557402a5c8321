"""One HTTP request and its response.

Every token passes through here, so httptools parses straight from the socket, and a piece of the body can be dealt with
in the socket's own callback. A general client costs about twice as much.

Closing the connection is how an engine is told to stop. So one is used again only after a whole response.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, TypeAlias, TypeVar, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from descant.engines.http.failures import StalledError, UnavailableError
from descant.engines.http.spares import Spare, Spares
from descant.errors import EngineError

T = TypeVar("T")
Pieces: TypeAlias = Sequence[bytes | memoryview]

_BACKLOG_BYTES = 32768  # beyond this, what a slow caller has not read stays with the engine
_LINGER_SECONDS = 1.0
_FRAMING = (b"content-length", b"transfer-encoding")


class Transfer(asyncio.Protocol):
    """It fails once `deadline` has passed. Moving that costs nothing: one timer looks at it every `interval`."""

    def __init__(self, request: Pieces, interval: float, spares: Spares | None = None) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.deadline = math.inf
        self.patience = 0.0  # the seconds that `deadline` stands for
        self._request = request
        self._interval = interval
        self._spares = spares
        self._opened_at = monotonic()
        self._kept: asyncio.Transport | None = None  # once the response is whole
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
        self._waiter: asyncio.Future[Any] | None = None
        self._digest: Callable[[bytes], Any] = bytes
        self._arrival: asyncio.Future[None] | None = None

    def use(self, spare: Spare) -> None:
        """Send the request on a connection that is open already."""
        self._opened_at = spare.opened_at
        spare.transport.set_protocol(self)
        self.connection_made(spare.transport)

    def allow(self, seconds: float) -> None:
        self.patience = seconds
        self.deadline = self._loop.time() + seconds
        if self._timer is None:
            self._watch()

    def read(self) -> asyncio.Future[bytes]:
        """Give all of the body that has arrived since the last read, or nothing at its end."""
        return self.read_until(bytes)

    def read_until(self, digest: Callable[[bytes], T | None]) -> asyncio.Future[T]:
        """Give `digest` what each read would give, until it has a result. It must have one at the end, or raise.

        No task is woken before that, which is most of what a read costs.
        """
        waiter = self._waiter = self._loop.create_future()
        self._digest = digest
        self._catch_up()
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

    def let_end(self) -> None:
        """Stop reading a response of which only the end is missing, and give that a moment to come."""
        if self._spares is None or self._parser is None:
            self.close()
            return
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._loop.call_later(_LINGER_SECONDS, self.close)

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
        self._catch_up()

    def _announce_arrival(self) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)

    def _add_backlog(self, size: int) -> None:
        self._backlog += size
        if self._backlog > _BACKLOG_BYTES and self._transport is not None:
            self._transport.pause_reading()

    def _clear_backlog(self) -> None:
        if self._backlog > _BACKLOG_BYTES and self._transport is not None:
            self._transport.resume_reading()
        self._backlog = 0

    def _catch_up(self) -> None:
        """Give a read that waits what came before it, and the end if that has come."""
        if self._waiter is not None and self._waiter.cancelled():
            self._settle(None)
        if self._waiter is None:
            return
        self._clear_backlog()
        if self._parts:
            self._deliver()
        if self._waiter is not None and self._parser is None:
            self._deliver_end()

    def _deliver_end(self) -> None:
        if self._error:
            self._settle(self._error)
        else:
            self._deliver()  # no parts are left, and to give nothing says that the body is over

    def _deliver(self) -> None:
        data = b"".join(self._parts)
        self._parts.clear()
        try:
            result = self._digest(data)
        except Exception as error:
            result = error
        if result is not None:
            self._settle(result)

    def _settle(self, result: object) -> None:
        waiter = self._waiter
        self._waiter = None
        self._digest = bytes  # it refers back to this, and the cycle would keep the whole request alive
        if waiter is None or waiter.done():
            return
        if isinstance(result, Exception):
            waiter.set_exception(result)
        else:
            waiter.set_result(result)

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
        self._transport.writelines(self._request)
        self._request = ()

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            return
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self.close(UnavailableError("the engine's answer is not HTTP"))
            if self._spares and self._kept:  # more came after the end
                self._spares.drop(self._kept)
        if not self._parts:
            return
        if self._waiter is None:
            self._announce_arrival()
            self._add_backlog(len(data))
            return
        self._deliver()
        if len(data) > _BACKLOG_BYTES:  # the event loop would read megabytes of this stream before it turned to another
            self._add_backlog(len(data))
            self._loop.call_soon(self._catch_up)

    def connection_lost(self, exc: Exception | None) -> None:
        if exc is None and self.status and not self._framed:  # such a body ends with its connection
            self.close()
        else:
            self.close(UnavailableError("the connection to the engine broke"))

    # Called by the parser, as is `on_body`.

    def on_message_begin(self) -> None:
        if self._parser is None:
            raise HttpParserError("a second response")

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
        if not self.status:  # an interim answer, such as 100 Continue
            return
        transport = self._transport
        is_reusable = self._parser is not None and self._parser.should_keep_alive()
        if self._spares and transport and is_reusable and not transport.get_write_buffer_size():
            self._transport = None
            self._kept = transport
            self._spares.keep(transport, self._opened_at)
        self.close()
