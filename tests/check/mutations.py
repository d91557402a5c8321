"""One named way to break a correct stream for each known fault, with the rules that must then report it."""

from dataclasses import dataclass, replace

from tests.check.streams import APIS, SAMPLE, Turn, events_of, frame

GONE = object()
CUT = replace(SAMPLE, calls=(("get_weather", '{"city": "Os'),), finish="length")
FAILED = replace(SAMPLE, finish="error")


@dataclass(frozen=True)
class Mutation:
    api: str
    name: str
    rules: str
    change: object = list
    turn: Turn = SAMPLE

    def body(self):
        return frame(self.change(events_of(self.api, self.turn)))

    def __str__(self):
        return f"{self.api}: {self.name}"


def _objects(value):
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(child)


def edit(where, **changes):
    """Change each object that has the keys in `where`, with those values. A function maps the object to the value."""
    where = dict.fromkeys(where.split(), ...) if isinstance(where, str) else where

    def change(events):
        found = [it for it in _objects(events) if all(k in it and v in (..., it[k]) for k, v in where.items())]
        assert found, f"nothing matches {where}"
        for target in found:
            for key, value in changes.items():
                target[key] = value(target) if callable(value) else value
                if value is GONE:
                    del target[key]
        return events

    return change


def drop(*endings):
    """Leave out the events whose type ends so, and number the rest again."""

    def change(events):
        return _renumber([event for event in events if not event["type"].endswith(endings)])

    return change


def _renumber(events):
    return [{**event, "sequence_number": n} if "sequence_number" in event else event for n, event in enumerate(events)]


def _insert(position, event):
    return lambda events: _renumber([*events[:position], event, *events[position:]])


def _half(events):
    return events[: len(events) // 2]


def _split_name(events):
    at = next(n for n, event in enumerate(events) if "tool_calls" in event["choices"][0]["delta"])
    first, second = (event["choices"][0]["delta"]["tool_calls"][0]["function"] for event in events[at : at + 2])
    first["name"], second["name"] = "get_", "weather"
    return events


def _later_pieces(**changes):
    def change(events):
        for piece in [it for it in _objects(events) if set(it) == {"index", "function"}]:
            piece.update({key: value(piece) for key, value in changes.items()})
        return events

    return change


def _interleave(events):
    """Hold back the first call's output_item.done until the second call is done."""
    at = next(n for n, e in enumerate(events) if e["type"].endswith("item.done") and e["output_index"] == 2)
    return _renumber([*events[:at], *events[at + 1 : -1], events[at], events[-1]])


def _cut_response(event):
    return {key: event["response"][key] for key in ("id", "object", "status", "output")}


def _of(api, *rows):
    return [Mutation(api, *row) for row in rows]


_ID_KEYS = {"chat": "id", "responses": "call_id", "messages": "id"}
_ITEM = "id type status"
_CALL = "id type function"


def _on_every_api(api):
    key = _ID_KEYS[api]
    return _of(
        api,
        ("empty call id", "call_id", edit({key: "call_0"}, **{key: ""})),
        ("call id over 64 characters", "call_id", list, replace(SAMPLE, id_prefix="x" * 64)),
        ("call id repeated in one reply", "call_id_reused", edit({key: "call_1"}, **{key: "call_0"})),
        ("arguments encoded twice", "double_encoding", list, Turn(calls=(("f", '"{\\"a\\": 1}"'),))),
        ("bare close", "no_ending", _half),
        ("empty body", "no_ending", lambda events: []),
        ("data that is not JSON", "framing", lambda events: [events[0], "{oops", *events[1:]]),
        ("no blank line at the end", "framing", lambda events: [*events, b"data: [DONE]\n"]),
        ("bytes that are not UTF-8", "encoding", lambda events: [frame(events).replace("京".encode(), b"\xe4")]),
        ("error without a message", "error_shape", edit("error", error={"type": "x"}), FAILED),
    )


FAULTS = [
    *(mutation for api in APIS for mutation in _on_every_api(api)),
    *_of(
        "responses",
        ("no deltas", "no_deltas", drop(".delta")),
        ("no output_item.done", "not_closed", drop("output_item.done")),
        ("final output is empty", "final_output", edit({"status": "completed", "output": ...}, output=[])),
        ("no created", "no_start", drop(".created")),
        ("no content_part.added", "no_part", drop("content_part.added")),
        ("no reasoning_summary_part.added", "no_part", drop("summary_part.added")),
        ("no output_item.added", "not_opened", drop("output_item.added")),
        ("output_index always 0", "output_index", edit("output_index", output_index=0)),
        ("ids differ between added and done", "item_id", edit({"id": "item_2", "status": "completed"}, id="other")),
        ("call_id changes", "item_id", edit({"call_id": "call_0", "status": "in_progress"}, call_id="other")),
        ("no item id", "item_fields item_id", edit(_ITEM, id=GONE)),
        ("no call_id", "call_id item_fields", edit("call_id", call_id=GONE)),
        ("no item status", "item_fields", edit(_ITEM, status=GONE)),
        ("response cut to four fields", "response_fields", edit("response", response=_cut_response)),
        ("reasoning without summary", "item_fields deltas_disagree", edit("summary", summary=GONE)),
        ("usage without total_tokens", "usage", edit("total_tokens", total_tokens=GONE)),
        ("no terminal event", "no_ending", drop(".completed")),
        ("two terminal events", "after_ending", lambda events: _renumber([*events, events[-1]])),
        ("deltas disagree with the item", "deltas_disagree", edit({"delta": "Looking"}, delta="Cooking")),
        ("a body event without item_id", "item_id", edit("item_id", item_id=GONE)),
        ("no content_index", "event_fields", edit("content_index", content_index=GONE)),
        ("name not set at added", "item_id", edit({"status": "in_progress", "name": ...}, name="")),
        ("event: line differs from type", "event_name", edit("delta", event="message")),
        ('"" for no arguments', "empty_arguments", list, Turn(calls=(("f", ""),))),
        (
            "cut item is completed",
            "cut_call_complete",
            edit({"status": "incomplete", "name": ...}, status="completed"),
            CUT,
        ),
        ("incomplete without a reason", "finish_reason", edit("incomplete_details", incomplete_details=None), CUT),
        ("error only flat", "error_shape", edit({"type": "error"}, error=GONE), FAILED),
        ("error only nested", "error_shape", edit({"type": "error"}, message=GONE, code=GONE), FAILED),
        ("error without failed", "no_ending", drop(".failed"), FAILED),
        ("failed without an error event", "error_shape", drop("error"), FAILED),
        ("failed without response.error", "error_shape", edit({"status": "failed"}, error=None), FAILED),
    ),
    *_of(
        "chat",
        ("bare chunks", "response_fields", edit("choices", id=GONE, object=GONE, created=GONE, model=GONE)),
        ("id changes", "response_id", edit("usage", id="other")),
        ("no role", "role", edit("role", role=GONE)),
        (
            "name repeated",
            "call_name_repeated",
            _later_pieces(function=lambda it: {**it["function"], "name": "get_weather"}),
        ),
        ("id repeated", "call_id_repeated", _later_pieces(id=lambda it: f"call_{it['index']}")),
        ("name split", "call_name_split", _split_name),
        ("no index", "call_index", edit("index function", index=GONE)),
        ("no id", "call_id", edit(_CALL, id=GONE)),
        ("no type", "call_type", edit(_CALL, type=GONE)),
        ("no name", "call_name", edit("name", name=GONE)),
        ("index starts at 1", "call_index", edit("index function", index=lambda it: it["index"] + 1)),
        ("two calls on index 0", "call_index", edit("index function", index=0)),
        ("no finish_reason", "no_ending", edit("finish_reason", finish_reason=None)),
        ("unknown finish_reason", "finish_reason", edit({"finish_reason": "tool_calls"}, finish_reason="eos")),
        ("output after the finish", "after_ending", lambda events: [*events[:-1], events[1], events[-1]]),
        ("no [DONE]", "no_done", lambda events: events[:-1]),
        ("both reasoning keys", "reasoning_twice", edit("reasoning", reasoning_content=lambda it: it["reasoning"])),
        ("content is not a string", "field_type", edit("content", content=["Looking."])),
        ("usage without total_tokens", "usage", edit("total_tokens", total_tokens=GONE)),
        ('"" for no arguments', "empty_arguments", list, Turn(calls=(("f", ""),))),
    ),
    *_of(
        "messages",
        ("no event: line", "event_name", edit("index", event=None)),
        ("no message_start", "no_start", drop("message_start")),
        ("index starts at 1", "block_index", edit("index", index=lambda it: it["index"] + 1)),
        ("index has a gap", "block_index", edit({"index": 3}, index=4)),
        ("index always 0", "block_index", edit("index", index=0)),
        ("no content_block_start", "not_opened", drop("content_block_start"), Turn(text="Hello.")),
        ("block opens with its input", "block_not_empty", edit("input", input={"city": "Oslo"})),
        ("delta of another block's type", "delta_type", edit({"type": "text_delta"}, type="thinking_delta")),
        ("no content_block_stop", "not_closed", drop("content_block_stop")),
        ("no message_delta", "no_ending", drop("message_delta")),
        ("no message_stop", "no_ending", drop("message_stop")),
        ("empty signature", "signature", edit("signature", signature="")),
        ("no usage in message_start", "usage", edit("role", usage=GONE)),
        ("no usage in message_delta", "usage", edit({"type": "message_delta"}, usage=GONE)),
        ("unknown stop_reason", "finish_reason", edit({"stop_reason": "tool_use"}, stop_reason="tool_calls")),
        ("error without its event: line", "event_name", edit("error", event=None), FAILED),
    ),
]

TOLERATED = [
    *_of(
        "responses",
        ("no sequence_number", "sequence_number", edit("sequence_number", sequence_number=GONE)),
        ("sequence_number stands still", "sequence_number", edit("sequence_number", sequence_number=0)),
        ("no usage", "no_usage", edit("usage", usage=None)),
        ("no event: line", "event_name", edit("sequence_number", event=None)),
        ("no inner .done", "no_inner_done", drop("text.done", "part.done", "arguments.done")),
        ("unknown event", "unknown_event", _insert(2, {"type": "response.novel", "sequence_number": 0})),
        ("interleaved calls", "interleaved", _interleave),
        ("no logprobs", "optional_fields", edit("logprobs", logprobs=GONE)),
        ("a field of Open Responses is missing", "optional_fields", edit("top_p", top_p=GONE)),
        (
            "Open Responses' name for reasoning",
            "reasoning_name",
            edit({"type": "response.reasoning_text.delta"}, type="response.reasoning.delta"),
        ),
    ),
    *_of(
        "chat",
        ("stop after a call", "stop_after_call", edit({"finish_reason": "tool_calls"}, finish_reason="stop")),
        ("event: lines", "event_name", edit("choices", event="chunk")),
        (
            "reasoning_content alone",
            "reasoning_name",
            edit("reasoning", reasoning_content=lambda it: it["reasoning"], reasoning=GONE),
        ),
    ),
    *_of("messages", ("no keys for strict schemas", "optional_fields", edit("caller", caller=GONE))),
]
