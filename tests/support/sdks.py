"""Replies as the official SDKs see them."""

from dataclasses import dataclass, field
from functools import cache

from anthropic.types import Message, RawMessageStreamEvent
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

_EVENT_TYPES = {"chat": ChatCompletionChunk, "responses": ResponseStreamEvent, "messages": RawMessageStreamEvent}
_REPLY_TYPES = {"chat": ChatCompletion, "responses": Response, "messages": Message}


@dataclass
class Seen:
    """`calls` holds names and arguments. `events` are the SDK's own, and play no part in comparisons."""

    reasoning: str = ""
    text: str = ""
    calls: list = field(default_factory=list)
    finish: str = "stop"
    events: list = field(default_factory=list, compare=False, repr=False)


def streamed(client, api, body):
    """What the SDK accumulates from a stream."""
    if api == "chat":
        state = ChatCompletionStreamState()
        chunks = list(client.openai.chat.completions.create(**body, stream=True))
        for chunk in chunks:
            state.handle_chunk(chunk)
        return _from_chat(state.current_completion_snapshot, chunks)
    with client.openai.responses.stream(**body) as stream:
        events = list(stream)
    final = _from_response(events[-1].response, events)
    assert final == _from_deltas(events, final.finish)
    return final


def whole(client, api, body):
    if api == "chat":
        return _from_chat(client.openai.chat.completions.create(**body), [])
    return _from_response(client.openai.responses.create(**body), [])


def assert_valid(api, answer):
    """Every event of a stream, or a whole reply, fits the SDK's type for it."""
    if not answer.headers["content-type"].startswith("text/event-stream"):
        return _REPLY_TYPES[api].model_validate_json(answer.body)
    events = [event for event in answer.events if event.get("type") != "ping"]
    assert events
    return [_adapter(api).validate_python(event) for event in events]


@cache
def _adapter(api):
    return TypeAdapter(_EVENT_TYPES[api])


def _from_chat(completion, events):
    choice = completion.choices[0]
    calls = [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or ()]
    reasoning = getattr(choice.message, "reasoning", "")
    return Seen(reasoning, choice.message.content or "", calls, choice.finish_reason, events)


def _from_response(response, events):
    def texts(kind):
        return "\n".join(item.content[0].text for item in response.output if item.type == kind)

    calls = [(item.name, item.arguments) for item in response.output if item.type == "function_call"]
    finish = "length" if response.status == "incomplete" else "tool_calls" if calls else "stop"
    return Seen(texts("reasoning"), texts("message"), calls, finish, events)


def _from_deltas(events, finish):
    items = [event.item for event in events if event.type == "response.output_item.added"]
    written = [""] * len(items)
    for event in events:
        if event.type.endswith(".delta") and "summary" not in event.type:
            written[event.output_index] += event.delta

    def of(kind):
        return [(item, text) for item, text in zip(items, written, strict=True) if item.type == kind]

    reasoning, text = ("\n".join(text for _, text in of(kind)) for kind in ("reasoning", "message"))
    return Seen(reasoning, text, [(item.name, text) for item, text in of("function_call")], finish)
