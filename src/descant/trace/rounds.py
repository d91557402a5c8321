"""A trace holds one prompt. So a request with several rounds leaves a trace for each round."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from descant.core.content import Image
from descant.core.conversation import Conversation, JsonObject, Message
from descant.core.reply import ToolCall
from descant.runner import Job
from descant.trace.recorder import Served


def with_rounds(served: Served, jobs: Sequence[Job], *, is_plain: bool) -> list[Served]:
    if is_plain:
        return [dataclasses.replace(served, job=jobs[0] if jobs else None)]
    traces = [served] if served.error else []
    limit = served.request.body.get("max_output_tokens") or served.request.body.get("max_tokens")
    for number, job in enumerate(jobs, 1):
        reply = job.replies[0]
        conversation = reply.generations[0].turn.conversation
        body = _as_chat_request(conversation)
        if limit:
            body["max_tokens"] = conversation.sampling.max_tokens  # what was left for this round
        request = replace(served.request, api="chat", body=body, resolved=None)
        error = None if reply.finish else served.error
        traces.append(dataclasses.replace(served, id=f"{served.id}-{number}", request=request, job=job, error=error))
    return traces


def _as_chat_request(conversation: Conversation) -> JsonObject:
    """Write the request that a round amounts to, from which it can be replayed."""
    choice = conversation.tool_choice
    body = {
        "model": conversation.routing.model,
        "messages": [_as_chat_message(message) for message in conversation.messages],
        "tools": [tool.as_chat() for tool in conversation.tools],
        "tool_choice": choice.mode,
        "parallel_tool_calls": choice.parallel,
        "stop": list(conversation.stop),
        "stream": conversation.streamed,
        "include_reasoning": conversation.include_reasoning,
    }
    if choice.allowed:
        tools = [{"type": "function", "function": {"name": name}} for name in choice.allowed]
        body["tool_choice"] = {"type": "allowed_tools", "allowed_tools": {"mode": choice.mode, "tools": tools}}
    if conversation.answer_schema:
        body["response_format"] = {"type": "json_schema", "json_schema": {"schema": conversation.answer_schema}}
    return body


def _as_chat_message(message: Message) -> JsonObject:
    chat: JsonObject = {"role": message.role, "content": message.content}
    if message.images:
        chat["content"] = [_as_chat_part(part) for part in message.body.parts()]
    if message.reasoning:
        chat["reasoning"] = message.reasoning
    if message.calls:
        chat["tool_calls"] = [ToolCall(call.id, call.name, call.arguments).as_chat() for call in message.calls]
    if message.call_id:
        chat["tool_call_id"] = message.call_id
    return chat


def _as_chat_part(part: str | Image) -> JsonObject:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": part.source}}
