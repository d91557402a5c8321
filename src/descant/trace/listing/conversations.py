"""Finds the trace of the turn before each trace.

A request names no conversation, but it sends back the earlier replies. Its prompt would be a poor guide: the turns of
most interest are those whose prompt changed.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from descant.core.conversation import Message
from descant.errors import RequestError
from descant.trace import layout
from descant.trace.asked import read_request


class Link(NamedTuple):
    file: str
    choice: int  # the one that the client went on with
    missing: int = 0  # how many turns between the two left no trace


class Conversations:
    def __init__(self) -> None:
        self._replies: dict[int, Link] = {}  # by the hash of each thing that a reply is known by

    def add(self, file: str, trace: layout.Trace) -> Link | None:
        """Take traces from the oldest to the newest, and give each one's link to its previous turn."""
        try:
            messages = read_request(trace).conversation.messages
        except RequestError:
            return None
        link = self._previous(messages)
        for number, choice in enumerate(trace.generation.choices if trace.generation else ()):
            for key in _keys_of_reply(choice, messages):
                self._replies[hash(key)] = Link(file, number)
        return link

    def _previous(self, messages: Sequence[Message]) -> Link | None:
        places = [place for place, message in enumerate(messages) if message.role == "assistant"]
        for missing, place in enumerate(reversed(places)):
            message = messages[place]
            names = [call.name for call in message.calls]
            keys = [*(call.id for call in message.calls), _by_content(messages[:place], message.content, names)]
            for key in keys:
                if link := self._replies.get(hash(key)):
                    return link._replace(missing=missing)
        return None


def _keys_of_reply(choice: layout.Choice, messages: Sequence[Message]) -> Iterator[Hashable]:
    replies = [turn.reply for turn in choice.turns if turn.reply]
    calls = [call for reply in replies for call in reply.calls]
    yield from (call.id for call in calls)
    if replies:
        yield _by_content(messages, "".join(reply.content for reply in replies), [call.name for call in calls])


def _by_content(before: Sequence[Message], text: str, tools: list[str]) -> Hashable:
    """Know a reply without its ids: by what it said, to which message, in a conversation that began how."""
    first = next((message.content for message in before if message.role == "user"), "")
    last = before[-1].content if before else ""
    return first, last, "".join(text.split()), tuple(tools)
