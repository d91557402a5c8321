"""Routes on conversations and their items."""

from functools import partial

from descant.api.responses.conversations import Creation, NewItems, Update, check_items, new_conversation
from descant.api.responses.state import with_new_ids
from descant.core.conversation import JsonObject
from descant.core.intake import Intake
from descant.errors import NotFoundError
from descant.server.exchange import Exchange
from descant.server.resolving import without_references
from descant.server.routes.paging import answer_with_item, answer_with_items, read_paging
from descant.server.routes.reading import read_json
from descant.server.service import NO_STORE, Service
from descant.server.ticket import Ticket
from descant.store import Store, StoredConversation


async def create(service: Service, exchange: Exchange) -> None:
    ticket = exchange.ticket
    store = _store(service)
    intake = Intake()
    with service.capacity.slot(ticket):
        creation = intake.read(await read_json(service, exchange), Creation)
        items = await _admit(service, ticket, creation.items or [], intake)
        conversation = new_conversation(creation.metadata or {})
        await store.conversation(ticket.owner, conversation["id"]).create(conversation, items)
        await exchange.answer(conversation)


async def get(service: Service, exchange: Exchange) -> None:
    await exchange.answer(await _locate(service, exchange).get())


async def update(service: Service, exchange: Exchange) -> None:
    conversation = _locate(service, exchange)
    intake = Intake()
    with service.capacity.slot(exchange.ticket):
        change = intake.read(await read_json(service, exchange), Update)
        exchange.ticket.note_ignored(intake.ignored)
        await exchange.answer(await conversation.set_metadata(change.metadata or {}))


async def delete(service: Service, exchange: Exchange) -> None:
    await _locate(service, exchange).delete()
    conversation_id = exchange.request.path_params["id"]
    await exchange.answer({"id": conversation_id, "object": "conversation.deleted", "deleted": True})


async def create_items(service: Service, exchange: Exchange) -> None:
    ticket = exchange.ticket
    conversation = _locate(service, exchange)
    intake = Intake()
    with service.capacity.slot(ticket):
        sent = intake.read(await read_json(service, exchange), NewItems)
        items = await _admit(service, ticket, sent.items, intake)
        stored = await conversation.append(items)
        await answer_with_items(service, exchange, stored, has_more=False)


async def list_items(service: Service, exchange: Exchange) -> None:
    paging = read_paging(exchange)
    page = await _locate(service, exchange).page(paging.after, paging.limit, newest_first=paging.order == "desc")
    await answer_with_items(service, exchange, page.items, has_more=page.has_more)


async def get_item(service: Service, exchange: Exchange) -> None:
    item = await _locate(service, exchange).item(exchange.request.path_params["item_id"])
    await answer_with_item(service, exchange, item)


async def delete_item(service: Service, exchange: Exchange) -> None:
    conversation = await _locate(service, exchange).delete_item(exchange.request.path_params["item_id"])
    await exchange.answer(conversation)


async def _admit(service: Service, ticket: Ticket, sent: list[JsonObject], intake: Intake) -> list[JsonObject]:
    """Make the items that a client sent ready to be stored."""
    items = await without_references(service, ticket, sent, "items")
    await service.compute(ticket, partial(check_items, items, service.options, intake))
    ticket.note_ignored(intake.ignored)
    return with_new_ids(items)


def _locate(service: Service, exchange: Exchange) -> StoredConversation:
    return _store(service).conversation(exchange.ticket.owner, exchange.request.path_params["id"])


def _store(service: Service) -> Store:
    if service.store is None:
        raise NotFoundError(f"no conversation can be stored; {NO_STORE}")
    return service.store
