"""What Descant writes itself: tools, calls and results for a template that cannot, and the schema of an answer."""

import json
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from descant.core.content import Content, joined
from descant.core.conversation import JsonObject, Message, Tool
from descant.formats import Format, write_turn
from descant.formats.writer import write_calls
from descant.prompt.template.message_dicts import arguments_object

_CALL_FIELDS = ("call", "wrapper", "separator", "gap", "argument", "escape", "quote")
_TURN_FIELDS = ("preamble", "joiner", "opening", "closing")


class ToolPrompt:
    """Writes marked text: the format's markers are marked before any client text is put between them."""

    def __init__(self, format: Format, mark: Callable[[str], str]) -> None:
        self._format = marked_format(format, mark)
        self._mark = mark
        self._example = write_calls(self._format.calls[0], [("tool_name", {"argument_name": "value"})]).strip()

    def declare(self, tools: Sequence[Tool]) -> str:
        """Write a tool prompt: the list of tools, and an example of a call."""
        listed = json.dumps([tool.as_chat() for tool in tools], ensure_ascii=False)
        return (
            f"You can call these tools:\n{self._mark('<tools>')}{listed}{self._mark('</tools>')}\n\n"
            f"To call tools, write nothing but:\n{self._example}\n"
            "When you have a tool's result, or need no tool, answer in plain words."
        )

    def with_calls_as_text(self, message: Message) -> Message:
        """Write a message's calls, if it has any, into its text."""
        if not message.calls:
            return message
        calls = [(call.name, arguments_object(call.arguments)) for call in message.calls]
        content = write_turn(self._format, text=message.content, calls=calls)
        return replace(message, content=content, calls=())

    def as_user_message(self, result: Message) -> Message:
        """Have the user tell a tool's result."""
        opener = Content(self._mark("<tool_response>\n"))
        closer = Content(self._mark("\n</tool_response>"))
        return Message("user").with_body(joined([opener, result.body, closer], ""))


def describe_answer(schema: JsonObject) -> str:
    """Write the instruction that asks for an answer in JSON."""
    if schema in ({}, {"type": "object"}):
        return "Give your final answer as a JSON object, with nothing around it."
    spelled = json.dumps(schema, ensure_ascii=False)
    return f"Give your final answer as JSON, with nothing around it. It must fit this JSON Schema:\n{spelled}"


def marked_format(format: Format, mark: Callable[[str], str]) -> Format:
    """Mark the markers in each pattern that the writer uses."""
    spelling = format.calls[0]
    call_patterns = {field: mark(getattr(spelling, field)) for field in _CALL_FIELDS}
    turn_patterns = {field: mark(getattr(format, field)) for field in _TURN_FIELDS}
    marked_spelling = replace(spelling, **call_patterns)
    text = (mark(format.text[0]),)
    reasoning = (mark(format.reasoning[0]),)
    return replace(format, calls=(marked_spelling,), text=text, reasoning=reasoning, **turn_patterns)
