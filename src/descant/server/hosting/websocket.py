"""What uvicorn's WebSocket lacks: many messages in one write, a stop that lets replies finish, and a quiet log."""

import asyncio
import logging
import struct
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame

from descant.core.bulk import LONG_TEXT
from descant.server.sockets import EXTENSION, Hosted

# Below this level, uvicorn logs each URL, and the websockets library logs keys and messages.
_logger = logging.getLogger("uvicorn.error.websocket")
_logger.setLevel(logging.WARNING)

# The head of a whole text message, for each of the three ways to give a length (RFC 6455, section 5.2).
_TEXT = 0x81
_SHORT_HEAD = struct.Struct("!BB").pack
_MEDIUM_HEAD = struct.Struct("!BBH").pack
_LONG_HEAD = struct.Struct("!BBQ").pack


class WebSocketConnection(WebSocketsSansIOProtocol):
    """Compression must be off, since messages are framed here."""

    def __init__(self, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self.logger = self.conn.logger = _logger
        self.conn.debug = False
        self._stopping = asyncio.Event()
        self._behind = False

    async def run_asgi(self) -> None:
        extensions: dict[str, Any] = self.scope["extensions"]
        extensions[EXTENSION] = Hosted(self._write_lines, self._stopping, self._write_lines_now)
        await super().run_asgi()

    def shutdown(self) -> None:
        """Leave it to the application to close the socket, once its replies have ended."""
        self._stopping.set()

    def handle_text(self, event: Frame) -> None:
        """To make a string of a long message would hold up the event loop. The JSON decoder checks its UTF-8."""
        if len(event.data) > LONG_TEXT or not event.fin:
            self.handle_bytes(event)
        else:
            super().handle_text(event)

    def pause_writing(self) -> None:
        self._behind = True
        self.writable.clear()

    def resume_writing(self) -> None:
        self._behind = False
        self.writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.resume_writing()

    async def _write_lines(self, lines: bytes) -> None:
        if self._behind:
            await self.writable.wait()
        self._write_lines_now(lines)

    def _write_lines_now(self, lines: bytes) -> bool:
        if self.close_sent or self.transport.is_closing():
            return False
        pieces = []
        for line in lines.split(b"\n")[:-1]:
            size = len(line)
            if size < 126:
                pieces.append(_SHORT_HEAD(_TEXT, size) + line)
            elif size < 1 << 16:
                pieces.append(_MEDIUM_HEAD(_TEXT, 126, size) + line)
            else:
                pieces.append(_LONG_HEAD(_TEXT, 127, size) + line)
        self.transport.write(b"".join(pieces))
        return not self._behind
