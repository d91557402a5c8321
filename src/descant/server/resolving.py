"""Looks up what a Responses request refers to: its previous response, and items that it names by their id."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from descant.api import Options, Request, responses
from descant.api.responses import Links, ResponsesEncoder
from descant.api.wire import encode
from descant.core.conversation import JsonObject
from descant.core.validate import convert
from descant.errors import NotFoundError, RequestError
from descant.server.service import NO_STORE, Service
from descant.server.ticket import Ticket
from descant.store import UNFINISHED, Store
from descant.trace import layout


@dataclass(frozen=True)
class ResolvedRequest:
    request: Request[ResponsesEncoder]
    links: Links
    history: list[JsonObject]

    @property
    def new_items(self) -> list[JsonObject]:
        return responses.identified(self.links.items, len(self.history))

    async def save(self, store: Store, owner: str) -> None:
        response = self.request.encoder.whole()
        await store.save_after(owner, response, self.new_items, self.links.previous_response_id, self.history)


async def resolve(
    service: Service,
    ticket: Ticket,
    body: JsonObject,
    *,
    options: Options | None = None,
    recent: Mapping[str, list[JsonObject]] | None = None,
) -> ResolvedRequest:
    """`recent` has all the items of responses that the caller remembers, whether they are stored or not."""
    links = convert(body, Links)
    if links.conversation_id:
        raise RequestError("continue with previous_response_id", param="conversation")
    history = []
    if recent and links.previous_response_id and links.previous_response_id in recent:
        history = recent[links.previous_response_id]
    elif links.previous_response_id:
        history = await _history(service.store, ticket.owner, links.previous_response_id)
    items = await _without_references(service, ticket, links.items)
    if history:
        service.capacity.take_bytes(ticket, ticket.size + len(encode(history)))

    looked_up = None if items == links.items else items
    stored = service.store is not None and links.store is not False
    if ticket.traced:
        ticket.traced.resolved = layout.Resolved(history, looked_up, stored)
    read = partial(responses.read_resolved, body, options or service.options, history, looked_up, stored=stored)
    request = await service.compute(ticket, read)
    links = Links(items, links.previous_response_id or None, links.store, links.background)
    return ResolvedRequest(request, links, history)


async def _history(store: Store | None, owner: str, response_id: str) -> list[JsonObject]:
    if store is None:
        raise _no_previous_response(f"no response {response_id!r} is stored; {NO_STORE}")
    previous = await store.get(owner, response_id)
    if previous and previous["status"] in UNFINISHED:
        raise RequestError(f"the response {response_id!r} has not finished", param="previous_response_id")
    history = await store.history(owner, response_id)
    if history is None:
        raise _no_previous_response(f"no response {response_id!r} is stored")
    return history


def _no_previous_response(message: str) -> RequestError:
    return RequestError(message, param="previous_response_id", code="previous_response_not_found")


async def _without_references(service: Service, ticket: Ticket, items: list[JsonObject]) -> list[JsonObject]:
    """Replace each reference by the stored item that it names."""
    named_ids = map(responses.referenced_id, items)
    references = {place: item_id for place, item_id in enumerate(named_ids) if item_id}
    if not references:
        return items

    found = {}
    hint = f"; {NO_STORE}, so set store to false in the client"
    if service.store:
        found = await service.store.items(ticket.owner, references.values())
        hint = ""
    for place, item_id in references.items():
        if item_id not in found:
            raise NotFoundError(f"no item {item_id!r} is stored{hint}", param=f"input[{place}].id")

    sizes = {item_id: len(encode(item)) for item_id, item in found.items()}
    size = ticket.size + sum(sizes[item_id] for item_id in references.values())
    service.check_size(size, "the request, with the items that it refers to,")
    service.capacity.take_bytes(ticket, size)
    resolved = list(items)
    for place, item_id in references.items():
        resolved[place] = found[item_id]
    return resolved
