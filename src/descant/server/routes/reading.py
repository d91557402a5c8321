"""Reads a request's body within the server's limits."""

from functools import partial

from descant.api import ApiName
from descant.core.conversation import JsonObject
from descant.errors import RequestError
from descant.server.compression import decompress, read_encoding
from descant.server.exchange import Exchange
from descant.server.service import Service
from descant.trace import layout
from descant.trace.redact import unreadable_body

_QUICKLY_JOINED = 4 << 20  # bytes
_RECORDED: dict[str, ApiName] = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/messages": "messages",
}


async def read_json(service: Service, exchange: Exchange) -> JsonObject:
    ticket = exchange.ticket
    data = await _read_bytes(service, exchange)
    api = _RECORDED.get(ticket.route) if service.settings.record else None
    try:
        body = await service.decode(ticket, data)
    except RequestError:
        if api:
            unreadable = await service.compute(ticket, partial(unreadable_body, data))
            ticket.traced = layout.Request(api, {}, unreadable=unreadable)
        raise
    if api:
        ticket.traced = layout.Request(api, body)
    return body


async def _read_bytes(service: Service, exchange: Exchange) -> bytes:
    ticket = exchange.ticket
    encoding = read_encoding(exchange.request.headers.get("content-encoding", ""))
    service.check_size(exchange.declared_size)
    pieces = []
    size = 0
    async for piece in exchange.body():
        pieces.append(piece)
        size += len(piece)
        service.check_size(size)
        service.capacity.take_bytes(ticket, size)
    exchange.watch()
    if size > _QUICKLY_JOINED:
        data = await service.in_thread(ticket, partial(b"".join, pieces))
    else:
        data = b"".join(pieces)
    if encoding is None:
        return data

    just_too_large = service.settings.limits.max_body_bytes + 1
    data = await service.in_thread(ticket, partial(decompress, data, encoding, just_too_large))
    service.check_size(len(data), "the request body, once decompressed,")
    service.capacity.take_bytes(ticket, len(data))
    return data
