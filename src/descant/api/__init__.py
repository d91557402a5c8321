"""The three APIs. Each reads a request into a Conversation and writes events to the wire; none does I/O."""

import logging
from collections.abc import Callable, Mapping

from descant.api import chat, messages, responses
from descant.api.base import ApiName, Encoder, Options, Request
from descant.core.conversation import Conversation, JsonObject

__all__ = ["READERS", "ApiName", "Encoder", "Options", "Request", "read_conversation"]

logger = logging.getLogger("descant")

READERS: Mapping[ApiName, Callable[[JsonObject, Options], Request[Encoder]]] = {
    "chat": chat.read,
    "responses": responses.read,
    "messages": messages.read,
}


def read_conversation(body: JsonObject) -> Conversation:
    """Read the conversation in a request of any API, which is told by its shape. It need not name a model."""
    read = READERS[_api_of(body)]
    request = read({"model": ""} | body, Options())
    intake = request.intake
    if intake.skipped_tools:
        kinds = ", ".join(map(repr, intake.skipped_tools))
        logger.warning("skipped tools of types that Descant cannot run: %s", kinds)
    if intake.ignored:
        logger.warning("ignored fields that Descant does not serve: %s", ", ".join(map(repr, intake.ignored)))
    return request.conversation


def _api_of(body: JsonObject) -> ApiName:
    if "input" in body:
        return "responses"
    if messages.is_request(body):
        return "messages"
    return "chat"
