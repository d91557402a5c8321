"""Creating a response, which may draw on the store and be kept in it."""

import asyncio
from functools import partial

from descant.api.responses import as_response_request, compacted_response
from descant.api.wire import encode
from descant.errors import RequestError
from descant.server.background import StoreOutlet, follow
from descant.server.exchange import Exchange
from descant.server.outlets import ReshapingOutlet
from descant.server.repeats import check_repeats
from descant.server.resolving import ResolvedRequest, resolve
from descant.server.rounds import Work
from descant.server.routes.reading import read_json
from descant.server.routes.replies import reply
from descant.server.service import NO_STORE, Service
from descant.store import Store


async def create(service: Service, exchange: Exchange) -> None:
    ticket = exchange.ticket
    with service.capacity.slot(ticket):
        body = await read_json(service, exchange)
        resolved = await resolve(service, ticket, body)
        await check_repeats(service, ticket, resolved.request.encoder.whole())
        store = None if resolved.links.store is False else service.store
        if resolved.links.background and store is None:
            cause = NO_STORE if service.store is None else "store is false"
            raise RequestError(f"a background response must be stored, but {cause}", param="background")

        work = await service.prepare(ticket, resolved.request)
        if store is None:
            await reply(service, exchange, resolved.request, work)
        elif resolved.links.background:
            await _run_in_background(service, exchange, resolved, work, store)
        else:
            await reply(service, exchange, resolved.request, work, partial(resolved.save, store, ticket.owner))


async def compact(service: Service, exchange: Exchange) -> None:
    ticket = exchange.ticket
    with service.capacity.slot(ticket):
        body = await read_json(service, exchange)
        resolved = await resolve(service, ticket, as_response_request(body))
        work = await service.prepare(ticket, resolved.request)
        encoder = resolved.request.encoder
        new_items = await service.compute(ticket, resolved.identify)
        reshape = partial(compacted_response, items=[*resolved.history, *new_items])
        await service.deliver(ticket, work, encoder, ReshapingOutlet(exchange, encoder, reshape))


async def count_tokens(service: Service, exchange: Exchange) -> None:
    ticket = exchange.ticket
    with service.capacity.slot(ticket):
        body = await read_json(service, exchange)
        resolved = await resolve(service, ticket, body | {"model": body.get("model") or ""})
        count = len(await service.prompt_ids(ticket, resolved.request))
        await exchange.answer({"object": "response.input_tokens", "input_tokens": count})


async def _run_in_background(
    service: Service, exchange: Exchange, resolved: ResolvedRequest, work: Work, store: Store
) -> None:
    """The client is answered at once, but the request keeps its slot, and is logged, until its reply has ended."""
    ticket = exchange.ticket
    encoder = resolved.request.encoder
    queued = encode(encoder.whole())
    outlet = StoreOutlet(store, ticket.owner, resolved)
    await resolved.save(store, ticket.owner)
    if resolved.request.stream:
        answering = follow(exchange, store, encoder.whole()["id"], -1)
    else:
        answering = exchange.answer_bytes(queued, "application/json")
    await asyncio.gather(answering, service.deliver(ticket, work, encoder, outlet))
