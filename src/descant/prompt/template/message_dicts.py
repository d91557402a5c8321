"""Turns messages into the dicts that one chat template reads."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from descant.core.conversation import Call, JsonObject, Message
from descant.prompt.marks import scrub

# Reasoning goes in a field of the message, or in its content: as a `thinking` part or a `thoughts` block.
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "content.thinking", "content.thoughts")
NAMED_ID = "functions.{name}:{index}"
_SHORT_ID_LENGTH = 9

IdStyle: TypeAlias = Literal["as_sent", "short", "named"]  # short is nine letters and digits; see `named_id`


class MessageStyle(Struct, frozen=True, kw_only=True):
    """The keys and types that a template expects in a message."""

    object_arguments: bool = True  # false: a call's arguments must be JSON text
    text_arguments: bool = False  # JSON text is written as it stands
    null_content: bool = False  # beside calls
    ids: IdStyle = "as_sent"
    result_role: str = "tool"
    result_names: bool = False  # a result must name its tool
    reasoning_field: str | None = None
    reasoning_required: bool = False
    only_parts: bool = False  # content is a list of parts even where it is only text


def message_dicts(messages: Sequence[Message], style: MessageStyle) -> list[JsonObject]:
    """Write each message as a dict.

    Each result must follow its call's turn, and the calls of a turn must differ in id, as `arrange` leaves them.
    """
    latest_calls: dict[str, JsonObject] = {}  # by the client's id
    written = []
    for message in messages:
        fields: JsonObject = {"role": message.role, "content": message.content}
        if message.images or style.only_parts:
            fields["content"] = _parts(message)
        if message.name:
            fields["name"] = message.name
        if message.role == "assistant":
            fields |= _assistant_fields(message, style)
            client_ids = [call.id for call in message.calls]
            latest_calls = dict(zip(client_ids, fields.get("tool_calls", ()), strict=True))
        elif message.role == "tool":
            fields |= _result_fields(message, latest_calls.get(message.call_id), style)
        written.append(fields)
    return written


def arguments_object(text: str) -> JsonObject:
    """Parse a past call's arguments. A model can write bad ones and the history must still render, so wrap those."""
    arguments = _parse_arguments(text)
    if arguments is None:
        return {"invalid_arguments": text}
    return arguments


def named_id(call: Call, place: int | str) -> str:
    """Make the kind of id that holds the tool's name and the call's place in its turn."""
    return NAMED_ID.format(name=call.name, index=place)


def _parse_arguments(text: str) -> JsonObject | None:
    """Return the JSON object in the text, or None if it holds something else."""
    try:
        value = json.loads(text.strip() or "null")
        if "\\u" in text:  # the only way for clean text to decode to a surrogate
            value = scrub(value)
    except (ValueError, RecursionError):
        return None
    if isinstance(value, str):  # some clients encode twice
        return _parse_arguments(value)
    if value is None:
        return {}
    if isinstance(value, dict):
        return value
    return None


def _parts(message: Message) -> list[JsonObject]:
    """Write content as transformers' processors take it. The template sees only that an image is there."""
    parts = list(message.body.parts()) or [""]
    return [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in parts]


def _assistant_fields(message: Message, style: MessageStyle) -> JsonObject:
    fields: JsonObject = {}
    if message.calls:
        fields["tool_calls"] = [_call_dict(call, place, style) for place, call in enumerate(message.calls)]
        if style.null_content and not message.content:
            fields["content"] = None
    if style.reasoning_field and (message.reasoning or style.reasoning_required):
        fields |= _reasoning_fields(message, style.reasoning_field)
    return fields


def _result_fields(result: Message, call: JsonObject | None, style: MessageStyle) -> JsonObject:
    """Link a result to its call. `call` is None where Descant wrote the call into its turn's text."""
    fields = {"role": style.result_role, "tool_call_id": result.call_id}
    if call is None:
        return fields
    fields["tool_call_id"] = call["id"]
    if style.result_names and not result.name:
        fields["name"] = call["function"]["name"]
    return fields


def _reasoning_fields(message: Message, field: str) -> JsonObject:
    if field == "content.thinking":
        parts = [{"type": "thinking", "thinking": message.reasoning}, {"type": "text", "text": message.content}]
        return {"content": parts}
    if field == "content.thoughts":
        blocks = []
        if message.reasoning:
            blocks.append({"type": "thoughts", "text": message.reasoning})
        if message.content or not blocks:
            blocks.append({"type": "response", "text": message.content})
        return {"content": {"blocks": blocks}}
    return {field: message.reasoning}


def _call_dict(call: Call, place: int, style: MessageStyle) -> JsonObject:
    function = {"name": call.name, "arguments": _arguments(call.arguments, style)}
    return {"id": _call_id(call, place, style), "type": "function", "function": function}


def _arguments(text: str, style: MessageStyle) -> Any:
    parsed = _parse_arguments(text)
    if parsed is None and style.text_arguments:
        return text
    if parsed is None:
        return arguments_object(text)
    if style.object_arguments:
        return parsed
    return json.dumps(parsed, ensure_ascii=False)


def _call_id(call: Call, place: int, style: MessageStyle) -> str:
    if call.written_id:
        return call.written_id
    if style.ids == "named":
        return named_id(call, place)
    is_short = len(call.id) == _SHORT_ID_LENGTH and call.id.isascii() and call.id.isalnum()
    if style.ids == "as_sent" or is_short:
        return call.id
    return hashlib.sha256(call.id.encode()).hexdigest()[:_SHORT_ID_LENGTH]
