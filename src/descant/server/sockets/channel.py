"""An open WebSocket, under Descant's own server or under any other."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from starlette.types import Message, Receive, Scope, Send

from descant.runner import WriteNow

EXTENSION = "descant.websocket"  # the key of `Hosted` among a scope's extensions


@dataclass(frozen=True)
class Hosted:
    """What Descant's own server offers beyond ASGI, which takes one message at a time and never warns of a stop."""

    write_lines: Callable[[bytes], Awaitable[None]]
    stopping: asyncio.Event
    write_lines_now: WriteNow | None = None


class Channel:
    """`write` sends each line as a text message, and waits while the client is behind. It never raises."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        hosted = scope.get("extensions", {}).get(EXTENSION) or Hosted(self._write_each, asyncio.Event())
        self.write = hosted.write_lines
        self.write_now = hosted.write_lines_now
        self.stopping = hosted.stopping
        self.left = asyncio.Event()
        self._receive = receive
        self._send = send

    async def read(self) -> bytes | None:
        """Give the next message, or None if the client has left."""
        message = await self._receive()
        if message["type"] != "websocket.receive":
            return None
        data: bytes = message.get("bytes") or (message.get("text") or "").encode()
        return data

    async def has_left(self, seconds: float) -> bool:
        """Wait this long at most for the client to leave."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.left.wait()
        return self.left.is_set()

    async def close(self, code: int) -> None:
        await self._send_unless_left({"type": "websocket.close", "code": code})
        self.left.set()

    async def _write_each(self, lines: bytes) -> None:
        for line in lines.splitlines():
            await self._send_unless_left({"type": "websocket.send", "text": line.decode()})

    async def _send_unless_left(self, message: Message) -> None:
        if self.left.is_set():
            return
        try:
            await self._send(message)
        except (
            OSError,
            RuntimeError,
        ):  # ASGI names the first for a socket that is closed; some servers raise the other
            self.left.set()
