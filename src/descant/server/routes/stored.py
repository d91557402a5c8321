"""Routes on a response that is in the store."""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct

from descant.core.conversation import JsonObject
from descant.core.validate import convert
from descant.errors import NotFoundError, RequestError
from descant.server.background import follow
from descant.server.exchange import Exchange
from descant.server.routes.paging import answer_with_items, read_paging
from descant.server.service import NO_STORE, Service
from descant.store import UNFINISHED, Store

# Together these are longer than the lease of a writer that has died.
_CANCEL_POLLS = 160
_CANCEL_PAUSE_SECONDS = 0.05


class _Retrieval(Struct):
    stream: bool = False
    starting_after: Annotated[int, Meta(ge=-1, le=2**31 - 1)] = -1


async def get(service: Service, exchange: Exchange) -> None:
    query = convert(dict(exchange.request.query_params), _Retrieval, from_text=True)
    store, response_id = _locate(service, exchange)
    response = await _response(store, exchange.ticket.owner, response_id)
    if not query.stream:
        await exchange.answer(response)
        return
    _require_background(response, "streamed again")
    with service.capacity.slot(exchange.ticket):
        await follow(exchange, store, response_id, query.starting_after)


async def delete(service: Service, exchange: Exchange) -> None:
    store, response_id = _locate(service, exchange)
    if not await store.delete(exchange.ticket.owner, response_id):
        raise _not_stored(response_id)
    await exchange.answer({"id": response_id, "object": "response.deleted", "deleted": True})


async def cancel(service: Service, exchange: Exchange) -> None:
    """Cancel a response, and wait for the replica that runs it to stop. One that has ended stays as it is."""
    store, response_id = _locate(service, exchange)
    owner = exchange.ticket.owner
    response = await _response(store, owner, response_id)
    _require_background(response, "cancelled")
    await store.request_cancel(owner, response_id)
    for _ in range(_CANCEL_POLLS):
        response = await _response(store, owner, response_id)
        if response["status"] not in UNFINISHED:
            break
        await asyncio.sleep(_CANCEL_PAUSE_SECONDS)
    await exchange.answer(response)


async def input_items(service: Service, exchange: Exchange) -> None:
    query = read_paging(exchange)
    store, response_id = _locate(service, exchange)
    items = await store.input_items(exchange.ticket.owner, response_id)
    if items is None:
        raise _not_stored(response_id)
    if query.order == "desc":
        items.reverse()
    if query.after is not None:
        # An item can be there twice. Going on from its last place makes every page move forward.
        places = {item["id"]: place for place, item in enumerate(items)}
        if query.after not in places:
            raise NotFoundError(f"the response has no input item {query.after!r}", param="after")
        items = items[places[query.after] + 1 :]
    await answer_with_items(service, exchange, items[: query.limit], has_more=len(items) > query.limit)


def _locate(service: Service, exchange: Exchange) -> tuple[Store, str]:
    if service.store is None:
        raise NotFoundError(f"no response is stored; {NO_STORE}")
    return service.store, exchange.request.path_params["id"]


async def _response(store: Store, owner: str, response_id: str) -> JsonObject:
    response = await store.get(owner, response_id)
    if response is None:
        raise _not_stored(response_id)
    return response


def _not_stored(response_id: str) -> NotFoundError:
    return NotFoundError(f"no response {response_id!r} is stored")


def _require_background(response: JsonObject, action: str) -> None:
    if not response["background"]:
        raise RequestError(f"only a response that was created with background: true can be {action}")
