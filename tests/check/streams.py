"""One correct reply per API, written from the protocols and not from Descant's encoders."""

import json
from dataclasses import dataclass


@dataclass(frozen=True)
class Turn:
    """What a model wrote. `calls` are pairs of name and arguments; `finish` is "stop", "length" or "error"."""

    reasoning: str = ""
    text: str = ""
    calls: tuple = ()
    finish: str = "stop"
    tokens: int = 40
    error: str = "the engine failed"
    id_prefix: str = "call_"


SAMPLE = Turn(
    "Two cities, two calls.", "Looking.", (("get_weather", '{"city": "Oslo"}'), ("get_weather", '{"city": "東京"}'))
)


def pieces(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def nulls(keys):
    return dict.fromkeys(keys.split())


def error_body(api, message):
    if api == "messages":
        return {"type": "error", "error": {"type": "api_error", "message": message}}
    return {"error": {"message": message, "type": "server_error", "param": None, "code": "server_error"}}


def chat_reply(turn):
    calls = [
        {"id": f"{turn.id_prefix}{index}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for index, (name, arguments) in enumerate(turn.calls)
    ]
    message = {"role": "assistant", "content": turn.text, "reasoning": turn.reasoning, "tool_calls": calls}
    finish = "tool_calls" if calls and turn.finish == "stop" else turn.finish
    usage = {"prompt_tokens": 9, "completion_tokens": turn.tokens, "total_tokens": 9 + turn.tokens}
    usage |= {"prompt_tokens_details": {"cached_tokens": 0}, "completion_tokens_details": {"reasoning_tokens": 0}}
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return {"id": "c1", "object": "chat.completion", "created": 1, "model": "m", "choices": choices, "usage": usage}


def chat_stream(turn):
    reply = chat_reply(turn)
    envelope = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m"}

    def chunk(finish=None, **delta):
        return {**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk(role="assistant")
    yield from (chunk(reasoning=piece) for piece in pieces(turn.reasoning))
    yield from (chunk(content=piece) for piece in pieces(turn.text))
    for index, call in enumerate(reply["choices"][0]["message"]["tool_calls"]):
        yield chunk(tool_calls=[{"index": index, **call, "function": {**call["function"], "arguments": ""}}])
        for piece in pieces(call["function"]["arguments"]):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    if turn.finish == "error":
        yield error_body("chat", turn.error)
        return
    yield chunk(reply["choices"][0]["finish_reason"])
    yield {**envelope, "choices": [], "usage": reply["usage"]}
    yield "[DONE]"


def responses_reply(turn):
    items = []
    if turn.reasoning:
        content, summary = ([{"type": kind, "text": turn.reasoning}] for kind in ("reasoning_text", "summary_text"))
        items.append({"type": "reasoning", "content": content, "summary": summary})
    if turn.text:
        content = [{"type": "output_text", "text": turn.text, "annotations": []}]
        items.append({"type": "message", "role": "assistant", "content": content})
    for index, (name, arguments) in enumerate(turn.calls):
        items.append({"type": "function_call", "call_id": f"{turn.id_prefix}{index}", "name": name})
        items[-1]["arguments"] = arguments
    items = [{**item, "id": f"item_{index}", "status": "completed"} for index, item in enumerate(items)]
    usage = {"input_tokens": 9, "output_tokens": turn.tokens, "total_tokens": 9 + turn.tokens}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    reply = nulls(
        "completed_at incomplete_details previous_response_id instructions error truncation text top_p store"
        " presence_penalty frequency_penalty top_logprobs temperature reasoning max_output_tokens max_tool_calls"
        " background service_tier metadata safety_identifier prompt_cache_key"
    )
    reply |= {"id": "r1", "object": "response", "created_at": 1, "model": "m", "status": "completed", "output": items}
    reply |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "usage": usage}
    if turn.finish == "length":
        reply |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        items[-1]["status"] = "incomplete"
    if turn.finish == "error":
        reply |= {"status": "failed", "error": {"code": "server_error", "message": turn.error}}
    return reply


def responses_stream(turn):
    for number, event in enumerate(_response_events(turn)):
        yield {**event, "sequence_number": number}


def _response_events(turn):
    reply = responses_reply(turn)
    started = {**reply, "status": "in_progress", "output": [], **nulls("usage error incomplete_details")}
    yield {"type": "response.created", "response": started}
    for index, item in enumerate(reply["output"]):
        yield {"type": "response.in_progress", "response": started}
        empty = {key: type(item[key])() for key in ("content", "summary", "arguments") if key in item}
        added = {**item, **empty, "status": "in_progress"}
        yield {"type": "response.output_item.added", "output_index": index, "item": added}
        yield from ({**event, "item_id": item["id"], "output_index": index} for event in _item_events(item))
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    if turn.finish == "error":
        nested = error_body("responses", turn.error)
        yield {**nested["error"], **nested, "type": "error"}
    yield {"type": f"response.{reply['status']}", "response": reply}


def _item_events(item):
    for part in item.get("content", []):
        yield from _part_events("content_part", part["type"], part, content_index=0)
    for part in item.get("summary", []):
        yield from _part_events("reasoning_summary_part", "reasoning_summary_text", part, summary_index=0)
    if "arguments" in item:
        for piece in pieces(item["arguments"]):
            yield {"type": "response.function_call_arguments.delta", "delta": piece}
        yield {"type": "response.function_call_arguments.done", "name": item["name"], "arguments": item["arguments"]}


def _part_events(kind, family, part, **index):
    extra = {**index, "logprobs": []} if family == "output_text" else index
    yield {"type": f"response.{kind}.added", "part": {**part, "text": ""}, **index}
    yield from ({"type": f"response.{family}.delta", "delta": piece, **extra} for piece in pieces(part["text"]))
    yield {"type": f"response.{family}.done", "text": part["text"], **extra}
    yield {"type": f"response.{kind}.done", "part": part, **index}


def _message(turn, content):
    usage = nulls("cache_creation inference_geo output_tokens_details server_tool_use service_tier")
    usage |= {"input_tokens": 9, "output_tokens": turn.tokens}
    stop = "max_tokens" if turn.finish == "length" else "tool_use" if turn.calls else "end_turn"
    message = {"id": "m1", "type": "message", "role": "assistant", "model": "m", "content": content, "usage": usage}
    return message | {"stop_reason": stop, **nulls("stop_sequence stop_details container")}


def _blocks(turn):
    """Each block as it opens, with the key of its deltas and their whole text."""
    if turn.reasoning:
        yield {"type": "thinking", "thinking": "", "signature": ""}, "thinking", turn.reasoning
    if turn.text:
        yield {"type": "text", "text": "", "citations": None}, "text", turn.text
    for index, (name, arguments) in enumerate(turn.calls):
        block = {"type": "tool_use", "id": f"{turn.id_prefix}{index}", "name": name, "input": {}}
        yield {**block, "caller": {"type": "direct"}}, "partial_json", arguments


def messages_reply(turn):
    content = []
    for block, key, text in _blocks(turn):
        content.append({**block, "input": json.loads(text)} if key == "partial_json" else {**block, key: text})
        if key == "thinking":
            content[-1]["signature"] = "signed"
    return _message(turn, content)


def messages_stream(turn):
    message = _message(turn, [])
    yield {"type": "message_start", "message": {**message, "stop_reason": None}}
    for index, (block, key, text) in enumerate(_blocks(turn)):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        kind = "input_json_delta" if key == "partial_json" else f"{key}_delta"
        deltas = [{"type": kind, key: piece} for piece in pieces(text)]
        deltas += [{"type": "signature_delta", "signature": "signed"}] if key == "thinking" else []
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
        yield {"type": "ping"}
    if turn.finish == "error":
        yield error_body("messages", turn.error)
        return
    delta = {key: message[key] for key in ("stop_reason", "stop_sequence", "stop_details", "container")}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": turn.tokens}}
    yield {"type": "message_stop"}


REPLIES = {"chat": chat_reply, "responses": responses_reply, "messages": messages_reply}
_STREAMS = {"chat": chat_stream, "responses": responses_stream, "messages": messages_stream}
APIS = list(REPLIES)


def events_of(api, turn):
    """Events that share no objects, so that a mutation changes only what it names."""
    return json.loads(json.dumps(list(_STREAMS[api](turn))))


def frame(events):
    """An event's `event` key, if it has one, replaces its event: line. Bytes are sent as they are."""
    return b": a comment\n\n" + b"".join(map(_frame_one, events))


def _frame_one(event):
    if isinstance(event, bytes):
        return event
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = event.get("event", event.get("type"))
    data = json.dumps({key: value for key, value in event.items() if key != "event"}, ensure_ascii=False)
    return (f"event: {name}\n" * bool(name) + f"data: {data}\n\n").encode()
