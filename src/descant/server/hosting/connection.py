"""What uvicorn's HTTP connection lacks.

That is limits on a client that sends too much or too slowly, declined upgrades, and a write that is not awaited.
"""

import asyncio
from http import HTTPStatus
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from descant.server.exchange import WRITE_NOW

MAX_HEAD_BYTES = 1 << 16
LEAST_PROGRESS_BYTES = 1 << 14  # of an unfinished request, in each `patience`


class _Chunks:
    """Adds to a response that has begun without a length, which HTTP/1.1 sends in chunks."""

    __slots__ = ("_flow", "_transport")

    def __init__(self, transport: asyncio.Transport, flow: FlowControl) -> None:
        self._transport = transport
        self._flow = flow

    def write_now(self, frames: bytes) -> bool:
        if self._transport.is_closing():
            return False
        self._transport.write(b"%x\r\n%b\r\n" % (len(frames), frames))
        return not self._flow.write_paused


class Connection(HttpToolsProtocol):
    def __init__(self, *, patience: float, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self._patience = patience
        self._timer: asyncio.TimerHandle | None = None
        self._receiving = False
        self._progress = 0  # bytes since the timer was set
        self._head_bytes = 0  # of headers or trailers, which the parser would gather without end

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._clear_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(b"")  # parses nothing, but tells uvicorn that the connection is no longer idle
        self._progress += len(data)
        self._head_bytes += len(data)
        try:
            while data:
                data = self._parse(data)
        except httptools.HttpParserError:
            self._hang_up(HTTPStatus.BAD_REQUEST)
        if self._head_bytes > MAX_HEAD_BYTES:
            self._hang_up(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        elif not self._timer and self._receiving:
            self._set_timer()

    def on_message_begin(self) -> None:
        self._receiving = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if self.parser.get_http_version() == "1.1":
            write_now = _Chunks(self.transport, self.flow).write_now
            self.scope["extensions"] = {WRITE_NOW: write_now}  # type: ignore[dict-item]
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._receiving = False
        self._head_bytes = 0
        self._clear_timer()
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _parse(self, data: bytes) -> bytes:
        """Parse data, and return what is left to parse.

        The parser skips the body of a request that offers an upgrade, as Java's client does on every connection. So a
        new parser reads that request again without the offer.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if self._asks_for_websocket():
                self.scope["method"] = "GET"  # which uvicorn would have noted at the end of the headers
                self.handle_websocket_upgrade()
                return b""
            head = self._head_without_upgrade()
            self.parser = httptools.HttpRequestParser(self)
            end_of_head: int = upgrade.args[0]
            return head + data[end_of_head:]
        return b""

    def _asks_for_websocket(self) -> bool:
        idle = self.cycle is None or self.cycle.response_complete
        return idle and self.parser.get_method() == b"GET" and self._get_upgrade() == b"websocket"

    def _head_without_upgrade(self) -> bytes:
        method = self.parser.get_method()
        if method == b"CONNECT":
            raise httptools.HttpParserError from None
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (method, self.url, version)]
        for name, value in self.headers:
            if name in (b"connection", b"proxy-connection"):
                value = value.lower().replace(b"upgrade", b"plain")
            lines.append(b"%b: %b" % (name, value))
        return b"\r\n".join(lines) + b"\r\n\r\n"

    def _set_timer(self) -> None:
        self._progress = 0
        self._timer = self.loop.call_later(self._patience, self._check_progress)

    def _clear_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _check_progress(self) -> None:
        if self._receiving and (self._progress >= LEAST_PROGRESS_BYTES or self.flow.read_paused):
            self._set_timer()
        else:
            self._hang_up(HTTPStatus.REQUEST_TIMEOUT)

    def _hang_up(self, status: HTTPStatus) -> None:
        """Close the connection with a status, unless nothing was asked or it would land inside another answer."""
        answering = self.cycle is not None and self.cycle.response_started and not self.cycle.response_complete
        asked = self._receiving or status is HTTPStatus.BAD_REQUEST
        if asked and not answering and not self.transport.is_closing():
            self.transport.write(f"HTTP/1.1 {status} {status.phrase}\r\nconnection: close\r\n\r\n".encode())
        self.transport.close()
