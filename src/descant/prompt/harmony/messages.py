"""A conversation in Harmony, as gpt-oss was trained on it.

The models' own template cannot express preambles, several calls or built-in tools' results, so this stands in for it.
The reference is the openai-harmony library; docs/harmony.md lists where this differs, and why.

First the conversation becomes a list of entries, each of which is one Harmony message. Then each entry is written out:

    <|start|>assistant to=functions.get_time<|channel|>commentary <|constrain|>json<|message|>{}<|call|>
"""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

from descant.core.conversation import Call, Conversation, Message, Tool
from descant.core.surrogates import without_surrogates
from descant.errors import FormatError, RequestError
from descant.formats.declaration import Format, Header
from descant.loading.vocabulary import Marker, Part
from descant.prompt.documents import describe_documents
from descant.prompt.harmony.builtin_tools import RECIPIENTS
from descant.prompt.harmony.system import developer_text, function_tools, read_options, system_text

_INSTRUCTING = ("system", "developer")


class _Entry(NamedTuple):
    """One Harmony message. A turn of the assistant is several."""

    author: str
    body: str
    channel: str = ""
    recipient: str = ""
    content_type: str = ""
    is_call: bool = False


def render_harmony(conversation: Conversation, format: Format) -> list[Part]:
    """Write the whole prompt. It ends where the assistant's turn begins, or inside an answer that is to go on."""
    header = format.header
    if header is None:
        raise FormatError(f"the format {format.name!r} has no Harmony header")
    options = read_options(conversation)
    functions = function_tools(conversation, options)
    leading = takewhile(lambda message: message.role in _INSTRUCTING, conversation.messages)
    instructions = [message.content for message in leading]
    later_messages = conversation.messages[len(instructions) :]
    if conversation.documents:
        instructions.append(describe_documents(conversation.documents))

    entries = [_Entry("system", system_text(conversation, options, functions))]
    developer = developer_text(instructions, functions, conversation.answer_schema)
    if developer:
        entries.append(_Entry("developer", developer))

    history = _History(header, functions)
    if conversation.continue_final_message:
        begun = _begun_answer(conversation.messages)
        entries += history.entries(later_messages[:-1])
        entries += history.reasoning(begun)
        entries.append(_Entry(header.author, begun.content, "final"))
    else:
        entries += history.entries(later_messages)

    parts: list[Part] = []
    for entry in entries:
        parts += _parts(entry, header, options.recipient_after_channel)
    if conversation.continue_final_message:
        return parts[:-1]  # without its end token, the answer stays open
    return [*parts, Marker(header.start), header.author]


def _begun_answer(messages: Sequence[Message]) -> Message:
    if not messages or messages[-1].role != "assistant" or messages[-1].calls:
        raise RequestError("the last message must be the assistant's, without calls", param="continue_final_message")
    return messages[-1]


def _parts(entry: _Entry, header: Header, recipient_after_channel: bool) -> list[Part]:
    """Write one entry as control tokens and the text between them."""
    author = entry.author
    channel = entry.channel
    if entry.recipient:
        recipient = f" {header.recipient}{entry.recipient}"
        if recipient_after_channel and entry.is_call:
            channel += recipient
        else:
            author += recipient
    if entry.content_type:
        channel += " "

    parts: list[Part] = [Marker(header.start), author]
    if entry.channel:
        parts += [Marker(header.channel), channel]
    if entry.content_type:
        parts += [Marker(header.constrain), entry.content_type]
    parts += [Marker(header.message), entry.body]
    end_of_message, end_of_call, *_ = header.ends
    if entry.is_call:
        return [*parts, Marker(end_of_call)]
    return [*parts, Marker(end_of_message)]


class _History:
    """Turns messages into entries, and remembers the calls so that each result can name its author."""

    def __init__(self, header: Header, functions: Sequence[Tool]) -> None:
        self._header = header
        self._functions = {tool.name for tool in functions}
        self._names: dict[str, str] = {}  # by id, of every call so far
        self._unanswered: list[Call] = []  # of the latest turn

    def entries(self, messages: Sequence[Message]) -> list[_Entry]:
        """Make the entries for messages. Analysis stays while a tool loop is open, and goes once an answer follows."""
        entries: list[_Entry] = []
        for role, group in groupby(messages, lambda message: message.role):
            if role == "assistant":
                entries += self._turn(list(group))
            else:
                entries += map(self._other_message, group)
        finals = [position for position, entry in enumerate(entries) if entry.channel == "final"]
        last_final = max(finals, default=0)
        answered = [entry for entry in entries[:last_final] if entry.channel != "analysis"]
        return answered + entries[last_final:]

    def reasoning(self, message: Message) -> list[_Entry]:
        if not message.reasoning:
            return []
        return [_Entry(self._header.author, message.reasoning, "analysis")]

    def _turn(self, messages: list[Message]) -> Iterator[_Entry]:
        """Yield the entries for neighbouring messages of the assistant.

        Text that comes before a call is a preamble, even if the client sent it as a message of its own.
        """
        self._unanswered = [call for message in messages for call in message.calls]
        self._names |= {call.id: call.name for call in self._unanswered if call.id}
        calls_left = len(self._unanswered)
        for message in messages:
            yield from self.reasoning(message)
            if calls_left:
                if message.content:
                    yield _Entry(self._header.author, message.content, "commentary")
            elif message.content or not message.reasoning:
                yield _Entry(self._header.author, message.content, "final")
            yield from map(self._call, message.calls)
            calls_left -= len(message.calls)

    def _call(self, call: Call) -> _Entry:
        recipient, channel = self._address(call.name)
        if recipient in self._header.code_tools:
            return _Entry(self._header.author, _code(call.arguments), channel, recipient, is_call=True)
        return _Entry(self._header.author, call.arguments, channel, recipient, "json", is_call=True)

    def _other_message(self, message: Message) -> _Entry:
        """Make the entry for a message that is not the assistant's."""
        if message.role == "tool":
            return self._result(message)
        if message.role in _INSTRUCTING:
            return _Entry("developer", developer_text([message.content]))
        if message.name:
            return _Entry(f"user:{message.name}", message.content)
        return _Entry("user", message.content)

    def _result(self, message: Message) -> _Entry:
        name = self._answered(message)
        if not name:  # Harmony has no result without an author, so the user tells it
            return _Entry("user", message.content)
        author, channel = self._address(name)
        return _Entry(author, message.content, channel, self._header.author)

    def _address(self, name: str) -> tuple[str, str]:
        """Return what a tool is called in a header, and its channel."""
        if name in RECIPIENTS and name not in self._functions:
            return name, "analysis"
        return self._header.namespace + name, "commentary"

    def _answered(self, result: Message) -> str:
        """Name the tool that gave a result. Where ids repeat or are missing, results answer calls in order."""
        for position, call in enumerate(self._unanswered):
            if _answers(result, call):
                return self._unanswered.pop(position).name
        name = self._names.get(result.call_id) or result.name
        if name or not result.call_id:
            return name
        raise RequestError(f"the tool result {result.call_id!r} answers no earlier call", param="messages")


def _answers(result: Message, call: Call) -> bool:
    if call.id and result.call_id:
        return call.id == result.call_id
    return result.name in ("", call.name)


def _code(arguments: str) -> str:
    """Return the code inside `{"input": ...}`, as the parser wrapped it. Anything else goes back as it is."""
    try:
        value = json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments
    if isinstance(value, dict) and value.keys() == {"input"} and isinstance(value["input"], str):
        return without_surrogates(value["input"])
    return arguments
