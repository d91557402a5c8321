"""The table of routes."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from descant.server.exchange import Exchange
from descant.server.routes import about, conversations, passthrough, replies, responses, stored, tokens
from descant.server.service import Service

Endpoint: TypeAlias = Callable[[Service, Exchange], Awaitable[None]]

ROUTES: dict[str, dict[str, Endpoint]] = {
    "/v1/chat/completions": {"POST": replies.create_completion},
    "/v1/messages": {"POST": replies.create_message},
    "/v1/messages/count_tokens": {"POST": replies.count_tokens},
    "/v1/responses": {"POST": responses.create},
    "/v1/responses/input_tokens": {"POST": responses.count_tokens},
    "/v1/responses/compact": {"POST": responses.compact},
    "/v1/responses/{id}": {"GET": stored.get, "DELETE": stored.delete},
    "/v1/responses/{id}/cancel": {"POST": stored.cancel},
    "/v1/responses/{id}/input_items": {"GET": stored.input_items},
    "/v1/conversations": {"POST": conversations.create},
    "/v1/conversations/{id}": {"GET": conversations.get, "POST": conversations.update, "DELETE": conversations.delete},
    "/v1/conversations/{id}/items": {"GET": conversations.list_items, "POST": conversations.create_items},
    "/v1/conversations/{id}/items/{item_id:path}": {"GET": conversations.get_item, "DELETE": conversations.delete_item},
    "/v1/completions": {"POST": passthrough.forward},
    "/v1/embeddings": {"POST": passthrough.forward},
    "/tokenize": {"POST": tokens.tokenize},
    "/detokenize": {"POST": tokens.detokenize},
    "/v1/models": {"GET": about.models},
    "/v1/models/{name:path}": {"GET": about.model},
    "/health": {"GET": about.health},
    "/metrics": {"GET": about.metrics},
}
