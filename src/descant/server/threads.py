"""Looks up the thread that a Messages request continues, and keeps its turn for the next.

The store holds each turn as it holds a response: the request's messages are the input, and the reply is the output.
"""

from dataclasses import dataclass
from functools import partial

from descant.api import Request, messages
from descant.api.messages import MessagesEncoder, ThreadPast
from descant.api.responses import identified
from descant.core.conversation import JsonObject
from descant.errors import NotFoundError, RequestError
from descant.server.service import NO_STORE, Service
from descant.server.ticket import Ticket
from descant.store import Store
from descant.trace import layout


@dataclass(frozen=True)
class ThreadTurn:
    request: Request[MessagesEncoder]
    body: JsonObject
    past: ThreadPast
    previous_id: str | None
    store: Store | None  # none unless the request belongs to a thread
    owner: str

    async def save(self, ticket: Ticket) -> None:
        if self.store is None or ticket.error:  # the client sends a turn that failed again
            return
        reply = self.request.encoder.whole()
        answer = {"id": reply["id"], "type": "message", "role": "assistant", "content": reply["content"]}
        answer["continues"] = self.request.conversation.continue_final_message
        fields = messages.inherited_fields(self.body, self.past)
        turn = {"id": reply["id"], "status": "completed", "output": [answer], "fields": fields}
        sent = identified(self.body["messages"], len(self.past.messages))
        await self.store.save_after(self.owner, turn, sent, self.previous_id, self.past.messages)


async def resolve_thread(service: Service, ticket: Ticket, body: JsonObject) -> ThreadTurn:
    thread = messages.thread_of(body)
    owner = f"threads of {ticket.owner}"  # apart from the same key's responses, whose routes must not find them
    store = None
    previous_id = None
    past = ThreadPast()
    if thread:
        store = _store_for_threads(service)
    if store and thread and thread.type == "continue" and thread.previous_message_id:
        previous_id = thread.previous_message_id
        past = await _past(store, owner, previous_id)
        await service.take_stored(ticket, [*past.messages, past.fields])
        if ticket.traced:
            ticket.traced.resolved = layout.Resolved(list(past.messages), None, True, past.fields)
    request = await service.compute(ticket, partial(messages.read, body, service.options, past))
    return ThreadTurn(request, body, past, previous_id, store, owner)


def _store_for_threads(service: Service) -> Store:
    if service.store is None:  # on this code Anthropic's SDK sends the whole conversation instead
        message = f"{NO_STORE}, so it holds no threads; send the whole conversation"
        raise RequestError(message, param="thread", code="thread_unsupported_request")
    return service.store


async def _past(store: Store, owner: str, message_id: str) -> ThreadPast:
    previous = await store.get(owner, message_id)
    history = await store.history(owner, message_id)
    if previous is None or history is None:
        message = f"no thread ends in the message {message_id!r}"
        raise NotFoundError(message, param="thread.previous_message_id", code="thread_not_found")
    return ThreadPast(history, previous["fields"])
