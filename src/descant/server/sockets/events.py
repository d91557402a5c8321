"""The events that only a WebSocket has."""

import re
from dataclasses import dataclass

import msgspec

from descant.api.framing import JsonLines
from descant.api.wire import openai_error
from descant.core.conversation import JsonObject
from descant.core.validate import convert
from descant.errors import DescantError, RequestError

_LANE = re.compile(r"[A-Za-z0-9_.-]{1,256}")
_ENVELOPE = ("type", "stream_id", "generate")


class _Addressed(msgspec.Struct):
    stream_id: str | None = None


class _Manner(msgspec.Struct):
    generate: bool | None = None
    background: bool | None = None


@dataclass(frozen=True)
class Create:
    """A `response.create` event. `body` is the request as HTTP would carry it."""

    lane: str | None
    generates: bool
    body: JsonObject
    by_client: bool = True  # or by the server, to answer a steer


def read_create(event: JsonObject) -> Create:
    if event.get("type") != "response.create":
        raise RequestError("expected 'response.create' or 'response.steer'", param="type")
    lane = event.get("stream_id")
    if lane is not None and not _is_lane(lane):
        problem = "expected 1 to 256 letters, digits, underscores, hyphens or full stops"
        raise RequestError(problem, param="stream_id", code="invalid_stream_id")
    manner = convert(event, _Manner)
    if manner.background:
        raise RequestError("a response on a WebSocket cannot run in the background; use HTTP", param="background")
    body = {name: value for name, value in event.items() if name not in _ENVELOPE}
    return Create(lane, manner.generate is not False, body | {"stream": True})


def lane_named_in(message: bytes) -> str | None:
    """Find where to send the refusal of a message, without building all its values."""
    try:
        lane = msgspec.json.decode(message, type=_Addressed).stream_id
    except (ValueError, RecursionError):
        return None
    return lane if _is_lane(lane) else None


def framing_of(lane: str | None) -> JsonLines:
    return JsonLines({"stream_id": lane} if lane else {})


def refusal(lane: str | None, error: DescantError) -> bytes:
    """Write what on HTTP would be a status and a body."""
    return framing_of(lane).named({"type": "error", "status": error.status} | openai_error(error))


def _is_lane(value: object) -> bool:
    return isinstance(value, str) and _LANE.fullmatch(value) is not None
