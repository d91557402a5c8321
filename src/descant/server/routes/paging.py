"""Lists of items, a page at a time."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from descant.api.responses import listed
from descant.core.conversation import JsonObject
from descant.core.validate import convert
from descant.server.exchange import Exchange


class Paging(Struct):
    after: str | None = None
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"


def read_paging(exchange: Exchange) -> Paging:
    return convert(dict(exchange.request.query_params), Paging, from_text=True)


def item_list(items: list[JsonObject], *, has_more: bool) -> JsonObject:
    ends = {"first_id": None, "last_id": None}
    if items:
        ends = {"first_id": items[0]["id"], "last_id": items[-1]["id"]}
    return {"object": "list", "data": [listed(item) for item in items], "has_more": has_more} | ends
