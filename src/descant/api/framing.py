"""How a stream's events are set apart on the wire. An encoder writes events, and does not know which way is used."""

from typing import Protocol

from descant.api.wire import encode
from descant.core.conversation import JsonObject


class Framing(Protocol):
    def named(self, event: JsonObject) -> bytes:
        """Frame an event that is known by its `type`, as on Responses and Messages."""

    def unnamed(self, event: JsonObject) -> bytes:
        """Frame an event of a stream that has only one kind, as on Chat Completions."""

    def keep_alive(self) -> bytes:
        """Make what a client skips, but what keeps a silent connection open."""

    def done(self) -> bytes:
        """Make what tells a client that a stream of unnamed events is complete."""

    def split(self, frames: bytes) -> list[bytes]:
        """Cut frames that were written together into single ones."""


class _ServerSentEvents:
    def named(self, event: JsonObject) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event))

    def unnamed(self, event: JsonObject) -> bytes:
        return b"data: %b\n\n" % encode(event)

    def keep_alive(self) -> bytes:
        return b": keep-alive\n\n"

    def done(self) -> bytes:
        return b"data: [DONE]\n\n"

    def split(self, frames: bytes) -> list[bytes]:
        return [frame + b"\n\n" for frame in frames.split(b"\n\n")[:-1]]


SSE: Framing = _ServerSentEvents()


class JsonLines:
    """One event on each line, for a WebSocket, which sends each line as a message. `marks` are added to every event."""

    def __init__(self, marks: JsonObject) -> None:
        self._marks = marks

    def named(self, event: JsonObject) -> bytes:
        return encode(event | self._marks) + b"\n"

    def unnamed(self, event: JsonObject) -> bytes:
        return self.named(event)

    def keep_alive(self) -> bytes:
        return b""

    def done(self) -> bytes:
        return b""

    def split(self, frames: bytes) -> list[bytes]:
        return frames.splitlines(keepends=True)
