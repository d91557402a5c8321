"""Threads: conversations that the server holds, so that a client sends only each turn's new messages."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from descant.core.conversation import JsonObject
from descant.core.intake import Wire
from descant.core.validate import convert
from descant.errors import RequestError

# A thread's first request sets these, and later ones leave them out.
_INHERITED = ("system", "tools")


class Thread(Wire):
    type: Literal["create", "continue"]
    previous_message_id: str | None = None


class ThreadPast(Struct, frozen=True):
    """What a request that continues a thread does not send again."""

    messages: Sequence[JsonObject] = ()
    fields: JsonObject = {}


class _Threaded(Wire):
    thread: Thread | None = None


def thread_of(body: JsonObject) -> Thread | None:
    thread = convert(body, _Threaded).thread
    if thread and thread.type == "continue" and not thread.previous_message_id:
        raise RequestError("this field is required", param="thread.previous_message_id")
    return thread


def inherited_fields(body: JsonObject, past: ThreadPast) -> JsonObject:
    """Give the fields that hold for this turn and the next: the request's own, or else the thread's."""
    return past.fields | {name: body[name] for name in _INHERITED if body.get(name) is not None}
