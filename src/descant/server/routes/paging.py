"""Lists of items, a page at a time."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct

from descant.api.responses import listed
from descant.core.conversation import JsonObject
from descant.core.heavy_json import encode_gradually
from descant.core.validate import convert
from descant.server.exchange import Exchange
from descant.server.service import Service


class Paging(Struct):
    after: str | None = None
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"


def read_paging(exchange: Exchange) -> Paging:
    return convert(dict(exchange.request.query_params), Paging, from_text=True)


async def answer_with_items(service: Service, exchange: Exchange, items: list[JsonObject], *, has_more: bool) -> None:
    await _answer(service, exchange, partial(_item_list, items, has_more=has_more))


async def answer_with_item(service: Service, exchange: Exchange, item: JsonObject) -> None:
    await _answer(service, exchange, partial(listed, item))


async def _answer(service: Service, exchange: Exchange, make_body: Callable[[], JsonObject]) -> None:
    """An item can be as large as a request."""
    data = await service.in_thread(exchange.ticket, partial(_encode, make_body))
    await exchange.answer_bytes(data, "application/json")


def _encode(make_body: Callable[[], JsonObject]) -> bytes:
    return encode_gradually(make_body())


def _item_list(items: list[JsonObject], *, has_more: bool) -> JsonObject:
    ends = {"first_id": None, "last_id": None}
    if items:
        ends = {"first_id": items[0]["id"], "last_id": items[-1]["id"]}
    return {"object": "list", "data": [listed(item) for item in items], "has_more": has_more} | ends
