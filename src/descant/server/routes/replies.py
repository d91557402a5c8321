"""Chat Completions and Messages."""

from functools import partial

from descant.api import Encoder, Request, chat
from descant.server.exchange import Exchange
from descant.server.outlets import Keep, StreamOutlet, WholeOutlet, keep_nothing
from descant.server.rounds import Work
from descant.server.routes.reading import read_json
from descant.server.service import Service
from descant.server.threads import resolve_thread


async def create_completion(service: Service, exchange: Exchange) -> None:
    ticket = exchange.ticket
    with service.capacity.slot(ticket):
        body = await read_json(service, exchange)
        request = await service.compute(ticket, partial(chat.read, body, service.options))
        work = await service.prepare(ticket, request)
        await reply(service, exchange, request, work)


async def create_message(service: Service, exchange: Exchange) -> None:
    ticket = exchange.ticket
    with service.capacity.slot(ticket):
        body = await read_json(service, exchange)
        turn = await resolve_thread(service, ticket, body)
        work = await service.prepare(ticket, turn.request)
        await reply(service, exchange, turn.request, work, partial(turn.save, ticket))


async def count_tokens(service: Service, exchange: Exchange) -> None:
    ticket = exchange.ticket
    with service.capacity.slot(ticket):
        body = await read_json(service, exchange)
        turn = await resolve_thread(service, ticket, body)
        count = len(await service.prompt_ids(ticket, turn.request))
        await exchange.answer({"input_tokens": count})


async def reply(
    service: Service, exchange: Exchange, request: Request[Encoder], work: Work, keep: Keep = keep_nothing
) -> None:
    """Answer with the reply, as a stream or as one body."""
    make_outlet = StreamOutlet if request.stream else WholeOutlet
    outlet = make_outlet(exchange, request.encoder, keep)
    await service.deliver(exchange.ticket, work, request.encoder, outlet)
