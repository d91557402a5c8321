"""Routes that the model's engine answers itself, under this server's keys and limits."""

import asyncio
from typing import Any

from descant.core.conversation import JsonObject, Routing
from descant.core.intake import Wire
from descant.core.validate import convert
from descant.engines.base import Forwards
from descant.errors import NotFoundError, RequestError
from descant.server.exchange import Exchange
from descant.server.routes.reading import read_json
from descant.server.service import Service
from descant.server.ticket import Abandoned

_POLL_SECONDS = 0.25
_Texts: Any = str | list[str | int | list[int]] | None


class _Named(Wire):
    model: str = ""


async def forward(service: Service, exchange: Exchange) -> None:
    ticket = exchange.ticket
    with service.capacity.slot(ticket):
        body = await read_json(service, exchange)
        _check_is_text(body)
        name = convert(body, _Named).model
        await service.fleet.learn_of(name)
        engine = service.choose_model(ticket, name).runner.engine
        if not isinstance(engine, Forwards):
            raise NotFoundError(f"this model's engine has no route {ticket.route}")

        relaying = asyncio.create_task(_relay(engine, exchange, body, ticket.routed(Routing(name))))
        try:
            while not relaying.done():
                if await exchange.has_left(0):
                    raise Abandoned("the client left")
                if ticket.stopped_by:
                    raise ticket.stopped_by
                await asyncio.wait([relaying], timeout=_POLL_SECONDS)
            await relaying
        finally:
            relaying.cancel()


def _check_is_text(body: JsonObject) -> None:
    """Messages and other objects could name any URL or file for the engine to open."""
    if "messages" in body:
        raise RequestError("this route takes text or token ids", param="messages")
    for name in ("prompt", "input"):
        convert(body.get(name), _Texts, name)


async def _relay(engine: Forwards, exchange: Exchange, body: JsonObject, routing: Routing) -> None:
    async with engine.forward(exchange.ticket.route, body, routing) as answer:
        if answer.retry_after:
            exchange.headers["retry-after"] = answer.retry_after
        await exchange.open_stream(answer.status, answer.content_type)
        while piece := await answer.read():
            await exchange.write(piece)
    await exchange.close()
