"""Looks up what a Responses request refers to: its previous response or conversation, and items named by their id."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

from msgspec.structs import replace

from descant.api import Options, Request, responses
from descant.api.responses import Links, ResponsesEncoder
from descant.api.responses.state import with_new_ids
from descant.core.conversation import JsonObject
from descant.core.heavy_json import encode_gradually
from descant.core.validate import convert
from descant.errors import NotFoundError, RequestError, StoreError
from descant.server.service import NO_STORE, Service
from descant.server.ticket import Ticket
from descant.store import UNFINISHED, Addition, Store
from descant.trace import layout

# A turn that failed or was cancelled leaves its conversation as it was, so that the client can send it again.
_ANSWERED = ("completed", "incomplete")


@dataclass(frozen=True)
class ResolvedRequest:
    request: Request[ResponsesEncoder]
    links: Links
    history: list[JsonObject]
    identify: Callable[[], list[JsonObject]]  # gives the new items their ids, once and only where they are needed

    @property
    def new_items(self) -> list[JsonObject]:
        return self.identify()

    async def save(self, store: Store, owner: str) -> None:
        response = self.request.encoder.whole()
        new_items = await asyncio.to_thread(self.identify)
        if self.links.conversation_id is None:
            await store.save_after(owner, response, new_items, self.links.previous_response_id, self.history)
            return
        # The response keeps all that it saw, whatever becomes of the conversation.
        addition = await self.addition(store, owner)
        await store.save(owner, response, [*self.history, *new_items], None, addition)

    async def addition(self, store: Store, owner: str) -> Addition | None:
        """Give what this turn adds to its conversation. Raises NotFoundError if that has gone in the meantime."""
        response = self.request.encoder.whole()
        conversation_id = self.links.conversation_id
        if conversation_id is None or response["status"] not in _ANSWERED:
            return None
        with suppress(StoreError):  # the write that follows reports it, or waits until the store is back
            await store.conversation(owner, conversation_id).get()
        summary_id = next((item["id"] for item in response["output"] if item["type"] == "compaction"), None)
        last_seen_id = self.history[-1]["id"] if self.history else None
        return Addition(conversation_id, [*self.new_items, *response["output"]], summary_id, last_seen_id)


async def resolve(
    service: Service,
    ticket: Ticket,
    body: JsonObject,
    *,
    options: Options | None = None,
    recent: Mapping[str, list[JsonObject]] | None = None,
) -> ResolvedRequest:
    """`recent` has all the items of responses that the caller remembers, whether they are stored or not."""
    links = await service.compute(ticket, partial(convert, body, Links))
    history = []
    if links.conversation_id is not None:
        _check_conversation_links(links)
        history = await _conversation(service, ticket, links.conversation_id)
    elif recent and links.previous_response_id and links.previous_response_id in recent:
        history = recent[links.previous_response_id]
    elif links.previous_response_id:
        history = await _history(service.store, ticket.owner, links.previous_response_id)
    items = await without_references(service, ticket, links.items, "input")
    if links.previous_response_id:
        await service.take_stored(ticket, history)

    looked_up = None if items == links.items else items
    stored = service.store is not None and links.store is not False
    if ticket.traced:
        ticket.traced.resolved = layout.Resolved(history, looked_up, stored)

    def read() -> ResolvedRequest:
        request = responses.read_resolved(body, options or service.options, history, looked_up, stored=stored)
        own_items = items if links.conversation_id is None else with_new_ids(items)
        own_links = replace(links, input=own_items, previous_response_id=links.previous_response_id or None)
        identify = cache(partial(responses.identified, own_items, len(history)))
        return ResolvedRequest(request, own_links, history, identify)

    return await service.compute(ticket, read)


def _check_conversation_links(links: Links) -> None:
    if links.previous_response_id:
        raise RequestError("cannot be used together with previous_response_id", param="conversation")
    if links.store is False:
        raise RequestError("a turn of a conversation must be stored, but store is false", param="conversation")


async def _conversation(service: Service, ticket: Ticket, conversation_id: str) -> list[JsonObject]:
    """Nothing limits how many items a client adds, so their size is checked before they are read."""
    if service.store is None:
        raise RequestError(f"no conversation is stored; {NO_STORE}", param="conversation")
    conversation = service.store.conversation(ticket.owner, conversation_id)
    try:
        size = ticket.size + await conversation.size()
        service.check_size(size, "the request, with its conversation,")
        service.capacity.take_bytes(ticket, size)
        return await conversation.items()
    except NotFoundError as error:
        raise NotFoundError(str(error), param="conversation", code=error.code) from None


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


async def without_references(service: Service, ticket: Ticket, items: list[JsonObject], path: str) -> list[JsonObject]:
    """Replace each reference by the stored item that it names."""
    references = await service.compute(ticket, partial(_references, items))
    if not references:
        return items

    found = {}
    hint = f"; {NO_STORE}, so set store to false in the client"
    if service.store:
        found = await service.store.items(ticket.owner, references.values())
        hint = ""
    for place, item_id in references.items():
        if item_id not in found:
            raise NotFoundError(f"no item {item_id!r} is stored{hint}", param=f"{path}[{place}].id")

    sizes = await service.in_thread(ticket, partial(_sizes_of, found))
    size = ticket.size + sum(sizes[item_id] for item_id in references.values())
    service.check_size(size, "the request, with the items that it refers to,")
    service.capacity.take_bytes(ticket, size)
    resolved = list(items)
    for place, item_id in references.items():
        resolved[place] = found[item_id]
    return resolved


def _references(items: list[JsonObject]) -> dict[int, str]:
    named_ids = map(responses.referenced_id, items)
    return {place: item_id for place, item_id in enumerate(named_ids) if item_id}


def _sizes_of(items: dict[str, JsonObject]) -> dict[str, int]:
    return {item_id: len(encode_gradually(item)) for item_id, item in items.items()}
