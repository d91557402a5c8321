"""Routes that describe the server."""

from datetime import UTC, datetime

from descant.core.conversation import JsonObject
from descant.server.exchange import Exchange
from descant.server.metrics import CONTENT_TYPE
from descant.server.served_model import ServedModel
from descant.server.service import Service


async def health(service: Service, exchange: Exchange) -> None:
    if service.ready:
        await exchange.answer({"status": "ok"})
    else:
        await exchange.answer({"status": "unavailable"}, 503)


async def metrics(service: Service, exchange: Exchange) -> None:
    await exchange.answer_bytes(service.metrics.report(), CONTENT_TYPE)


async def models(service: Service, exchange: Exchange) -> None:
    cards = [_describe(service, served, name) for name, served in service.fleet.names().items()]
    page = {"has_more": False, "first_id": cards[0]["id"], "last_id": cards[-1]["id"]}
    await exchange.answer({"object": "list", "data": cards} | page)


async def model(service: Service, exchange: Exchange) -> None:
    name = exchange.request.path_params["name"]
    await exchange.answer(_describe(service, service.fleet.find(name), name))


def _describe(service: Service, served: ServedModel, name: str) -> JsonObject:
    openai = {"id": name, "object": "model", "created": service.started, "owned_by": "descant"}
    anthropic = {
        "type": "model",
        "display_name": name,
        "created_at": datetime.fromtimestamp(service.started, UTC),
        "lifecycle": "active",
        "max_input_tokens": served.context_length,
    }
    own = {
        "max_model_len": served.context_length,
        "input_modalities": ["text", "image"] if served.sees else ["text"],
        "parent": None if name == served.name else served.name,
        "ready": served.ready,
    }
    return openai | anthropic | own
