"""`/tokenize` and `/detokenize`, in the shapes of vLLM and of llama-server. No engine is asked."""

from functools import partial

from descant.api import chat
from descant.core.conversation import JsonObject
from descant.core.intake import Intake, Wire
from descant.core.packed_ids import PackedIds
from descant.core.tokens import TokenTable
from descant.errors import RequestError
from descant.server.exchange import Exchange
from descant.server.routes.reading import read_json
from descant.server.service import Service
from descant.server.ticket import Ticket


class _Text(Wire):
    model: str = ""
    prompt: str | None = None
    content: str | None = None
    add_special_tokens: bool = False
    add_special: bool = False


class _Ids(Wire):
    tokens: list[int]
    model: str = ""


async def tokenize(service: Service, exchange: Exchange) -> None:
    ticket = exchange.ticket
    with service.capacity.slot(ticket):
        body = await read_json(service, exchange)
        if "messages" in body:
            request = await service.compute(ticket, partial(chat.read, {"model": ""} | body, service.options))
            ids = await service.prompt_ids(ticket, request)
        else:
            ids = await _encode_text(service, ticket, body)
        assert ticket.model is not None
        await exchange.answer({"tokens": ids, "count": len(ids), "max_model_len": ticket.model.context_length})


async def detokenize(service: Service, exchange: Exchange) -> None:
    ticket = exchange.ticket
    with service.capacity.slot(ticket):
        intake = Intake()
        asked = intake.read(await read_json(service, exchange), _Ids)
        ticket.note_ignored(intake.ignored)
        tokens = service.choose_model(ticket, asked.model, generates=False).model.tokens
        text = await service.compute(ticket, partial(_decode, tokens, asked.tokens))
        await exchange.answer({"prompt": text, "content": text})


async def _encode_text(service: Service, ticket: Ticket, body: JsonObject) -> PackedIds:
    intake = Intake()
    asked = intake.read(body, _Text)
    text = asked.content if asked.prompt is None else asked.prompt
    if text is None:
        raise RequestError("send the text as prompt, or a conversation as messages", param="prompt")
    for name in ("add_special_tokens", "add_special"):
        if getattr(asked, name):
            intake.ignore(name)
    ticket.note_ignored(intake.ignored)
    model = service.choose_model(ticket, asked.model, generates=False).model
    return await service.in_thread(ticket, partial(model.renderer.vocabulary.encode_packed, text))


def _decode(tokens: TokenTable, ids: list[int]) -> str:
    for place, token in enumerate(ids):
        if not 0 <= token < len(tokens.pieces):
            raise RequestError(f"the id {token} is not in the vocabulary", param=f"tokens[{place}]")
    return tokens.decode(ids)
