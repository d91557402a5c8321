"""Writes the prompt of an *outsized* conversation in a helper process.

A template copies its text several times, and has arguments and schemas decoded and encoded in one go. Past these sizes
any such step would hold the GIL for too long. Few contexts have room for such a prompt, so it is mostly counted or
refused.
"""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from descant.core.apart import TooCostlyError, apart, one_allowance
from descant.core.bulk import join_gradually
from descant.core.conversation import Conversation, Message
from descant.core.counting import holds_more_values
from descant.core.portions import portions_of
from descant.errors import RequestError
from descant.prompt.marks import MARK
from descant.prompt.writers import Writer

_MOST_CHARACTERS = 4_000_000
_MOST_VALUES = 100_000
_VALUES_IN_A_MESSAGE = 3
_SECONDS = 60


def measured(conversation: Conversation) -> Conversation:
    return replace(conversation, outsized=_is_outsized(conversation))


def write_apart(writer: Writer, conversation: Conversation) -> str:
    try:
        with one_allowance(_SECONDS):
            portions, spellings = apart(_write_in_portions, writer, conversation)
    except TooCostlyError as error:
        raise RequestError(f"the prompt cannot be written: {error}", code="request_too_large", status=413) from None
    marks = {theirs: writer.marks.of(spelling) for theirs, spelling in spellings.items()}
    return join_gradually([MARK.sub(lambda found: marks[found[0]], portion) for portion in portions])


def _write_in_portions(writer: Writer, conversation: Conversation) -> tuple[list[str], dict[str, str]]:
    """Also give the spelling of each mark, since this process numbers them by itself."""
    portions = list(portions_of(writer.write(conversation)))
    return portions, {mark: str(spelling) for mark, spelling in writer.marks.spellings.items()}


def _is_outsized(conversation: Conversation) -> bool:
    messages = conversation.messages
    arguments = [call.arguments for message in messages for call in message.calls]
    beside = b""
    with suppress(UnicodeEncodeError):  # half a character, which cannot have come in the request's body
        beside = msgspec.json.encode(_beside_messages(conversation))
    characters = len(beside) + sum(map(len, arguments)) + sum(map(_characters_of, messages))
    if characters > _MOST_CHARACTERS:
        return True
    values_left = _MOST_VALUES - _VALUES_IN_A_MESSAGE * (len(messages) + len(arguments))
    return holds_more_values(beside + "".join(arguments).encode(errors="replace"), values_left)


def _beside_messages(conversation: Conversation) -> list[object]:
    """List all else that a template is given."""
    tools = [tool.as_chat() for tool in conversation.tools]
    return [tools, conversation.answer_schema, conversation.template_kwargs, conversation.documents]


def _characters_of(message: Message) -> int:
    names = sum(len(call.id) + len(call.name) for call in message.calls)
    return len(message.content) + len(message.reasoning) + len(message.name) + len(message.call_id) + names
