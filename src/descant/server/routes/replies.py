"""Chat Completions and Messages."""

from functools import partial

from descant.api import Encoder, Request, chat
from descant.runner import Job
from descant.server.exchange import Exchange
from descant.server.outlets import Keep, StreamOutlet, WholeOutlet, keep_nothing
from descant.server.routes.reading import read_json
from descant.server.service import Service
from descant.server.threads import resolve_thread


async def create_completion(service: Service, exchange: Exchange) -> None:
    ticket = exchange.ticket
    with service.capacity.slot(ticket):
        body = await read_json(service, exchange)
        request = await service.compute(ticket, partial(chat.read, body, service.options))
        job = await service.prepare(ticket, request)
        await reply(service, exchange, request, job)


async def create_message(service: Service, exchange: Exchange) -> None:
    ticket = exchange.ticket
    with service.capacity.slot(ticket):
        body = await read_json(service, exchange)
        turn = await resolve_thread(service, ticket, body)
        job = await service.prepare(ticket, turn.request)
        await reply(service, exchange, turn.request, job, partial(turn.save, ticket))


async def count_tokens(service: Service, exchange: Exchange) -> None:
    ticket = exchange.ticket
    with service.capacity.slot(ticket):
        body = await read_json(service, exchange)
        turn = await resolve_thread(service, ticket, body)
        count = len(await service.prompt_ids(ticket, turn.request))
        await exchange.answer({"input_tokens": count})


async def reply(
    service: Service, exchange: Exchange, request: Request[Encoder], job: Job, keep: Keep = keep_nothing
) -> None:
    """Answer with a job's reply, as a stream or as one body."""
    make_outlet = StreamOutlet if request.stream else WholeOutlet
    outlet = make_outlet(exchange, request.encoder, keep)
    await service.deliver(exchange.ticket, job, request.encoder, outlet)
