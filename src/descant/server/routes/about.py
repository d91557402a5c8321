"""Routes that describe the server."""

from datetime import UTC, datetime

from descant.core.conversation import JsonObject
from descant.server.exchange import Exchange
from descant.server.metrics import CONTENT_TYPE
from descant.server.service import Service


async def health(service: Service, exchange: Exchange) -> None:
    if service.ready:
        await exchange.answer({"status": "ok"})
    else:
        await exchange.answer({"status": "unavailable"}, 503)


async def metrics(service: Service, exchange: Exchange) -> None:
    await exchange.answer_bytes(service.metrics.report(), CONTENT_TYPE)


async def models(service: Service, exchange: Exchange) -> None:
    name = service.runner.model.name
    page = {"has_more": False, "first_id": name, "last_id": name}
    await exchange.answer({"object": "list", "data": [_describe(service, name)]} | page)


async def model(service: Service, exchange: Exchange) -> None:
    """Describe the server's one model, under whatever name was asked for."""
    await exchange.answer(_describe(service, exchange.request.path_params["name"]))


def _describe(service: Service, name: str) -> JsonObject:
    openai = {"id": name, "object": "model", "created": service.started, "owned_by": "descant"}
    context_length = service.runner.context_length
    anthropic = {
        "type": "model",
        "display_name": name,
        "created_at": datetime.fromtimestamp(service.started, UTC),
        "lifecycle": "active",
        "max_input_tokens": context_length,
    }
    sees = not service.runner.cannot_see and service.settings.images != "note"
    modalities = ["text", "image"] if sees else ["text"]
    return openai | anthropic | {"max_model_len": context_length, "input_modalities": modalities}
