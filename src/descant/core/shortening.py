"""The ways in which a request can ask for its conversation to be made shorter, and what each leaves of it."""

from collections.abc import Sequence
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from descant.core.conversation import Call, Conversation, Message

_PREAMBLE = "The conversation so far has been replaced by this summary of it. Go on from where it ends.\n\n"
QUOTE = "\n\nThe user wrote, word for word:\n"  # before each of the messages that end a summary
_CLEARED = "[This result was removed to save space.]"


class Compaction(Struct, frozen=True):
    """The model writes a summary, which then stands for the conversation."""

    threshold: int | None = 0  # in tokens of the prompt. With None it waits until the context is nearly full.
    goes_on: bool = False  # whether the model then answers, in the same reply
    instructions: str = ""  # for the summary


class ClearResults(Struct, frozen=True):
    """Removes old tools' results, once the prompt has more than so many tokens or calls."""

    most_tokens: int | None
    most_calls: int | None
    keep: int
    at_least_tokens: int = 0
    except_tools: frozenset[str] = frozenset()
    with_arguments: bool | frozenset[str] = False  # of all tools, or of these


class ClearReasoning(Struct, frozen=True):
    keep: int  # turns, each of which lasts from one user's message to the next


Clearing: TypeAlias = ClearResults | ClearReasoning


def open_calls(messages: Sequence[Message]) -> tuple[Call, ...]:
    """Give the calls of the assistant's last turn that still await their results."""
    answered = set()
    for message in reversed(messages):
        if message.role == "assistant":
            return tuple(call for call in message.calls if call.id not in answered)
        if message.role == "user":
            break
        answered.add(message.call_id)
    return ()


def instructions_in(messages: Sequence[Message]) -> list[Message]:
    return [message for message in messages if message.role in ("system", "developer")]


def summary_message(summary: str) -> Message:
    return Message("user", _PREAMBLE + summary)


def without_quotes_of(messages: Sequence[Message], summary: str) -> str:
    """Leave out what the model will read anyway."""
    known = {message.content for message in messages}
    written, *quotes = summary.split(QUOTE)
    return QUOTE.join([written, *(quote for quote in quotes if quote not in known)])


def is_summary(text: str) -> bool:
    return text.startswith(_PREAMBLE)


def compacted(conversation: Conversation, summary: str) -> Conversation:
    """Tools that a message had loaded are now listed, since that message is gone."""
    messages = (*instructions_in(conversation.messages), summary_message(summary))
    tools = tuple(replace(tool, loaded=False) for tool in conversation.tools)
    return replace(conversation, messages=messages, tools=tools)


def without_results(messages: Sequence[Message], clearing: ClearResults) -> tuple[tuple[Message, ...], int]:
    """Give the messages without all but the latest results, and how many were removed."""
    calls = [call for message in messages for call in message.calls if call.name not in clearing.except_tools]
    old = {call.id for call in calls[: max(len(calls) - clearing.keep, 0)]}

    def emptied(call: Call) -> Call:
        chosen = clearing.with_arguments
        is_chosen = chosen if isinstance(chosen, bool) else call.name in chosen
        if call.id in old and is_chosen:
            return replace(call, arguments="{}")
        return call

    def cleared(message: Message) -> Message:
        if message.role == "tool" and message.call_id in old:
            return replace(message, content=_CLEARED, images=())
        return replace(message, calls=tuple(map(emptied, message.calls)))

    return tuple(map(cleared, messages)), len(old)


def without_reasoning(messages: Sequence[Message], clearing: ClearReasoning) -> tuple[tuple[Message, ...], int]:
    """Give the messages without the reasoning of all but the latest turns, and how many turns lost theirs."""
    turns: list[list[int]] = [[]]
    for index, message in enumerate(messages):
        if message.role == "user":
            turns.append([])
        elif message.reasoning:
            turns[-1].append(index)
    turns = [turn for turn in turns if turn]
    old = turns[: max(len(turns) - clearing.keep, 0)]
    result = list(messages)
    for turn in old:
        for index in turn:
            result[index] = replace(messages[index], reasoning="")
    return tuple(result), len(old)
