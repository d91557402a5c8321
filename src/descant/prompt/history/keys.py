"""The keys by which a turn is recognised when a client sends it back.

Clients seldom send a turn back as they got it. They trim its text, encode its arguments again, fill in defaults, give
its calls new ids and may leave out its reasoning. None of that is an edit, so none of it changes a key.
"""

import hashlib
import math
from typing import Any

import msgspec

from descant.core.conversation import Conversation, Message, Tool


class Trail:
    """What the cache needs to know of a conversation. It is read once, however many turns are then made to follow it.

    A turn's key also covers all that comes before it in a prompt.
    """

    def __init__(self, conversation: Conversation, scope: str) -> None:
        self.last_index = -1  # of the last assistant message
        self.last_key: bytes | None = None
        self.thoughts = _thought_digests(conversation.messages)
        self._length = len(conversation.messages)
        self._tools = {tool.name: tool for tool in conversation.tools}
        self._digest = hashlib.sha256(_settings(conversation, scope))
        places: dict[str, int] = {}  # a result is known by the place of its call, since ids may change
        for index, message in enumerate(conversation.messages):
            if message.role == "assistant":
                places = {call.id: place for place, call in enumerate(message.calls)}
                self._digest.update(msgspec.json.encode(_turn(message, self._tools)))
                self.last_index = index
                self.last_key = self._digest.digest()
            else:
                answered = places.get(message.call_id, message.call_id)
                images = [(image.at, image.digest or image.source) for image in message.images]
                self._digest.update(
                    msgspec.msgpack.encode((message.role, message.content, message.name, answered, images))
                )

    def key_of(self, answer: Message) -> bytes:
        """Give the key of a turn that follows the conversation."""
        digest = self._digest.copy()
        digest.update(msgspec.json.encode(_turn(answer, self._tools)))
        return digest.digest()

    def thoughts_with(self, answer: Message) -> dict[int, bytes]:
        return self.thoughts | _thought_digests((answer,), self._length)


def _settings(conversation: Conversation, scope: str) -> bytes:
    settings = (
        scope,
        conversation.routing.model,  # which may name an adapter
        conversation.routing.cache_salt,
        [tool.as_chat() for tool in conversation.listed_tools],
        conversation.answer_schema,
        conversation.thinking,
        conversation.reasoning_effort,
        conversation.template_kwargs,
        conversation.documents,
    )
    return msgspec.json.encode(settings, enc_hook=repr)


def _thought_digests(messages: tuple[Message, ...], first_index: int = 0) -> dict[int, bytes]:
    """Return a digest of each message's reasoning, by the index of the message."""
    digests = {}
    for index, message in enumerate(messages, first_index):
        reasoning = message.reasoning.strip()
        if reasoning:
            digests[index] = hashlib.sha256(reasoning.encode()).digest()[:16]
    return digests


def _turn(message: Message, tools: dict[str, Tool]) -> object:
    calls = [(call.name, _canonical(call.arguments, tools.get(call.name))) for call in message.calls]
    return message.role, message.content.strip(), calls


def _number(text: str) -> float | int:
    """Read 2.0 as 2, because a client in JavaScript sends it back that way."""
    number = float(text)
    if math.isinf(number):
        raise ValueError("it would be written as null")
    if number.is_integer():
        return int(number)
    return number


_decode = msgspec.json.Decoder(float_hook=_number).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def _canonical(arguments: str, tool: Tool | None) -> str:
    """Write arguments in one fixed way, whatever their spacing and the order of their keys."""
    try:
        return _encode_sorted(_without_defaults(_decode(arguments.strip() or "{}"), tool)).decode()
    except (ValueError, RecursionError):
        return arguments


def _without_defaults(arguments: Any, tool: Tool | None) -> Any:
    """Leave out the arguments that have their declared default, which some clients fill in."""
    properties = tool.parameters.get("properties") if tool else None
    if not isinstance(arguments, dict) or not isinstance(properties, dict):
        return arguments

    def is_default(key: str) -> bool:
        schema = properties.get(key)
        return isinstance(schema, dict) and "default" in schema and schema["default"] == arguments[key]

    return {key: value for key, value in arguments.items() if not is_default(key)}
