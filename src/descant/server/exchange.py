"""One HTTP request and its response."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Iterator

from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from descant.api.messages import error_body
from descant.api.wire import openai_error
from descant.core.conversation import JsonObject
from descant.core.json_pieces import encode_in_pieces
from descant.errors import DescantError, EngineError, OutputError
from descant.runner import WriteNow
from descant.server.ticket import Abandoned, Ticket

WRITE_NOW = "descant.write_now"  # the key, among a scope's extensions, under which Descant's own server offers it

_STATUS_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    415: {"accept-encoding": "gzip, zstd"},
    429: {"retry-after": "1"},
}
_POLL_SECONDS = 0.25
_LONGEST_WRITE = 1 << 20  # bytes
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.ticket = Ticket(scope["method"])
        self.request = Request(scope)
        if traceparent := _TRACEPARENT.fullmatch(self.request.headers.get("traceparent", "")):
            self.ticket.traceparent = traceparent[0]
        self.headers = {"x-request-id": self.ticket.id, "request-id": self.ticket.id}
        self.write_now: WriteNow | None = scope.get("extensions", {}).get(WRITE_NOW)
        self.patience: float | None = None  # with a client that does not read a long answer
        self._receive = receive
        self._send = send
        self._watching: asyncio.Task[None] | None = None

    @property
    def path(self) -> str:
        """The request's path, without the prefix under which the application is mounted."""
        scope = self.request.scope
        return str(scope["path"].removeprefix(scope.get("root_path", "")))

    @property
    def declared_size(self) -> int:
        digits = self.request.headers.get("content-length", "").lstrip("0")
        return int(digits) if digits.isdecimal() else 0

    async def body(self) -> AsyncIterator[bytes]:
        """Yield the pieces of the request's body as they arrive."""
        while not self.ticket.stopped_by:
            message = await self._next_message(_POLL_SECONDS)
            if message is None:
                continue
            if message["type"] == "http.disconnect":
                raise Abandoned("the client left")
            yield message.get("body", b"")
            if not message.get("more_body"):
                return
        raise self.ticket.stopped_by

    def watch(self) -> None:
        """Notice from now on if the client leaves, so that no work is begun for it. The body must have been read."""
        self._watching = asyncio.create_task(self._watch())

    def stop_watching(self) -> None:
        if self._watching:
            self._watching.cancel()
            self._watching = None  # a cancelled task refers back to this, and the cycle would keep the prompt alive

    async def has_left(self, seconds: float) -> bool:
        """Wait this long at most for the client to disconnect."""
        if self._watching is None:
            self.watch()
        watching = self._watching
        assert watching is not None
        await asyncio.wait([watching], timeout=seconds)
        return watching.done()

    async def answer(self, body: JsonObject, status: int = 200) -> None:
        await self._answer(encode_in_pieces(body), "application/json", status)

    async def answer_bytes(self, data: bytes, content_type: str, status: int = 200) -> None:
        await self._answer([memoryview(data)], content_type, status)

    async def refuse(self, error: DescantError) -> None:
        """Answer with the error body of the API that was asked."""
        self.ticket.error = error
        if self.ticket.status is not None:
            return  # the body stays unfinished, which every HTTP client reports
        self.headers |= _STATUS_HEADERS.get(error.status, {})
        if isinstance(error, EngineError) and error.retry_after:
            self.headers["retry-after"] = error.retry_after
        if self.ticket.has_run_tools or self._would_recur(error):
            self.headers["x-should-retry"] = "false"  # the SDKs of both vendors send a request again after any 5xx
        if self._is_anthropics():
            await self.answer(error_body(error) | {"request_id": self.ticket.id}, error.status)
        else:
            await self.answer(openai_error(error), error.status)

    async def open_stream(self, status: int = 200, content_type: str = "text/event-stream; charset=utf-8") -> None:
        unbuffered = {"cache-control": "no-cache", "x-accel-buffering": "no"}
        await self._begin(status, {"content-type": content_type} | unbuffered)

    def write(self, frames: bytes) -> Awaitable[None]:
        """Send frames. This waits while the client is behind, which in turn holds back the engine."""
        return self._send({"type": "http.response.body", "body": frames, "more_body": True})

    async def close(self, data: bytes = b"") -> None:
        await self._send_unless_left({"type": "http.response.body", "body": data})

    async def _answer(self, pieces: list[memoryview], content_type: str, status: int) -> None:
        await self._begin(status, {"content-type": content_type, "content-length": str(sum(map(len, pieces)))})
        first, *later = _cut(pieces)
        await self._send_body(first, is_last=not later)
        for number, piece in enumerate(later, 1):
            await asyncio.sleep(0)
            try:
                async with asyncio.timeout(self.patience):
                    await self._send_body(piece, is_last=number == len(later))
            except TimeoutError:
                raise Abandoned("the client stopped reading", code="slow_reader") from None

    async def _send_body(self, piece: memoryview, *, is_last: bool) -> None:
        await self._send_unless_left({"type": "http.response.body", "body": bytes(piece), "more_body": not is_last})

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if not self.ticket.is_accepted:  # after that, the reply's outlet decides: one in the background goes on
            self.ticket.stopped_by = self.ticket.stopped_by or Abandoned("the client left")

    def _would_recur(self, error: DescantError) -> bool:
        return isinstance(error, OutputError) and any(job.is_repeatable for job in self.ticket.jobs)

    def _is_anthropics(self) -> bool:
        """The route decides. The header does only where both vendors have the route, or neither has."""
        if self.path.startswith(("/v1/chat", "/v1/responses")):
            return False
        return self.path.startswith("/v1/messages") or "anthropic-version" in self.request.headers

    async def _next_message(self, seconds: float) -> Message | None:
        try:
            async with asyncio.timeout(seconds):
                return await self._receive()
        except TimeoutError:
            return None

    async def _send_unless_left(self, message: Message) -> None:
        try:
            await self._send(message)
        except OSError:  # how ASGI lets a server say that the client has left
            raise Abandoned("the client left") from None

    async def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.ticket.status = status
        headers = self.headers | headers
        if self.ticket.skipped_tools:
            headers["x-descant-skipped-tools"] = ", ".join(self.ticket.skipped_tools)
        if self.ticket.ignored:
            headers["x-descant-ignored"] = ", ".join(self.ticket.ignored)
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send_unless_left({"type": "http.response.start", "status": status, "headers": raw})


def _cut(pieces: list[memoryview]) -> Iterator[memoryview]:
    for piece in pieces:
        while len(piece) > _LONGEST_WRITE:
            yield piece[:_LONGEST_WRITE]
            piece = piece[_LONGEST_WRITE:]
        yield piece
