"""Messages as plain dicts in Chat Completions shape, which both the library and the server take."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal

from descant.core.content import Content, joined
from descant.core.conversation import Call, JsonObject, Message, Role, free_form_arguments
from descant.core.intake import Intake, Wire
from descant.core.parts import PartReader, Parts
from descant.errors import RequestError


class _CalledFunction(Wire):
    name: str
    arguments: str | JsonObject | None = None
    harmless: ClassVar = ("parsed_arguments",)


class _CalledCustom(Wire):
    name: str
    input: str = ""


class _Call(Wire):
    function: _CalledFunction | None = None
    custom: _CalledCustom | None = None
    id: str | None = None
    harmless: ClassVar = ("index",)


class _Thinking(Wire):
    thinking: Parts = None
    harmless: ClassVar = ("signature", "closed")


class _Message(Wire):
    role: Role | Literal["function"]
    content: Parts = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    thinking: str | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    function_call: _CalledFunction | None = None
    tool_call_id: str | None = None
    name: str | None = None
    harmless: ClassVar = ("annotations", "parsed")


def read_messages(
    messages: Iterable[Message | Mapping[str, Any]], path: str = "messages", intake: Intake | None = None
) -> tuple[Message, ...]:
    if isinstance(messages, str | Mapping):  # iterable, but a mistake
        raise RequestError("expected a list of messages", param=path)
    intake = intake or Intake()
    read = []
    for index, message in enumerate(messages):
        if isinstance(message, Message):
            read.append(message)
        else:
            read.append(_read_message(message, f"{path}[{index}]", intake))
    if not read:
        raise RequestError("at least one message is required", param=path)
    return tuple(read)


def arguments_text(arguments: Any) -> str:
    """Return a call's arguments as text, whether the client sent text or an object."""
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)


def _read_message(value: Mapping[str, Any], path: str, intake: Intake) -> Message:
    message = intake.read(value, _Message, path)
    role: Role = "tool" if message.role == "function" else message.role
    calls = message.tool_calls or []
    if not calls and message.function_call:
        calls = [_Call(message.function_call)]
    if calls and role != "assistant":
        raise RequestError("only an assistant message can hold calls", param=f"{path}.tool_calls")
    content, thinking = _read_content(message.content, f"{path}.content", role, intake)
    if message.refusal:
        content = joined(filter(any, [content, Content(message.refusal)]))
    return Message(
        role=role,
        content=content.text,
        reasoning=message.reasoning or message.reasoning_content or message.thinking or thinking,
        calls=tuple(_read_call(call, f"{path}.tool_calls[{index}]") for index, call in enumerate(calls)),
        call_id=message.tool_call_id or "",
        name=message.name or "",
        images=content.images,
    )


def _read_content(parts: Parts, path: str, role: Role, intake: Intake) -> tuple[Content, str]:
    """Return a message's content, and the reasoning that is among its parts."""
    if not isinstance(parts, list):
        return Content(parts or ""), ""
    reader = PartReader(intake, role)
    contents = []
    thoughts = []
    for index, part in enumerate(parts):
        place = f"{path}[{index}]"
        if role == "assistant" and isinstance(part, dict) and part.get("type") == "thinking":
            thinking = intake.read(part, _Thinking, place).thinking
            thoughts.append(reader.read(thinking, f"{place}.thinking").text)
        else:
            contents.append(reader.read_part(part, place))
    return joined(contents), "\n".join(thoughts)


def _read_call(call: _Call, path: str) -> Call:
    if call.function:
        return Call(call.id or "", call.function.name, arguments_text(call.function.arguments))
    if call.custom:
        return Call(call.id or "", call.custom.name, free_form_arguments(call.custom.input))
    raise RequestError("this field is required", param=f"{path}.function")
