"""The rules of the three APIs, as pure functions from a body to a Reading. No input makes them raise."""

from collections.abc import Callable
from typing import Protocol

from descant.check.reading import Api, Reading
from descant.check.rules import chat, messages, responses
from descant.check.wire import Event, parse_json, split_events, string

_LONGEST_CALL_ID = 64


class _Rules(Protocol):
    def read_stream(self, reading: Reading, events: list[Event]) -> None: ...
    def read_reply(self, reading: Reading, body: Event) -> None: ...
    def read_error(self, reading: Reading, body: Event) -> None: ...


_RULES: dict[Api, _Rules] = {"chat": chat, "responses": responses, "messages": messages}


def read_stream(api: Api, body: bytes) -> Reading:
    """Read the whole body of a streamed reply."""
    events, discarded = split_events(body)
    reading = Reading(events=events)
    _check_encoding(reading, body)
    if discarded:
        last = Event(len(events) + 1, None, discarded, None)
        reading.fault("framing", "no blank line ends the last event, so clients discard it", last)
    if not events:
        reading.fault("no_ending", "the body holds no server-sent event", Event.of_body(body))
        return reading
    _RULES[api].read_stream(reading, [event for event in events if _is_readable(reading, event)])
    _check_calls(reading)
    return reading


def read_reply(api: Api, body: bytes) -> Reading:
    """Read the body of a reply that was not streamed."""
    return _read_body(body, _RULES[api].read_reply, "framing")


def read_error(api: Api, body: bytes) -> Reading:
    """Read the body that came with an HTTP error status."""
    return _read_body(body, _RULES[api].read_error, "error_shape")


def _read_body(body: bytes, read: Callable[[Reading, Event], None], rule: str) -> Reading:
    event = Event.of_body(body)
    reading = Reading(events=[event])
    _check_encoding(reading, body)
    if isinstance(event.data, dict):
        read(reading, event)
        _check_calls(reading)
    else:
        reading.fault(rule, "the body is not a JSON object", event)
    return reading


def _check_encoding(reading: Reading, body: bytes) -> None:
    try:
        body.decode()
    except UnicodeDecodeError as error:
        damaged = [event for event in reading.events if "\ufffd" in event.text]
        reading.fault("encoding", f"the body is not UTF-8 at byte {error.start}", *damaged)


def _is_readable(reading: Reading, event: Event) -> bool:
    if "ping" in (event.name, string(event.data, "type")):
        return False
    if isinstance(event.data, dict) or event.text == "[DONE]":
        return True
    reading.fault("framing", "an event's data is not a JSON object", event)
    return False


def _check_calls(reading: Reading) -> None:
    """Arguments that are not JSON break no rule here: they may be just what the model wrote."""
    openings: dict[str, Event] = {}
    for call in reading.calls:
        if not call.id:
            reading.fault("call_id", "a call has no id to answer it by", call.opening)
        elif len(call.id) > _LONGEST_CALL_ID:
            reading.fault("call_id", f"a call's id is longer than {_LONGEST_CALL_ID} characters", call.opening)
        elif call.id in openings:
            reading.fault("call_id_reused", "two calls have the same id", openings[call.id], call.opening)
        openings[call.id] = call.opening
        if not call.name:
            reading.fault("call_name", "a call opens without its name", call.opening)
        may_be_cut = call is reading.calls[-1] and reading.finish in ("length", "error", None)
        if not call.arguments and not may_be_cut:
            reading.fault("empty_arguments", 'a finished call has "" for arguments, not "{}"', call.opening)
        if isinstance(inner := parse_json(call.arguments), str) and isinstance(parse_json(inner), dict):
            reading.fault("double_encoding", "a call's arguments are encoded as JSON twice", call.opening)
