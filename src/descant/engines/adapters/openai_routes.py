"""The set-up routes that vLLM and SGLang share."""

from typing import ClassVar

from msgspec import Struct

from descant.core.conversation import JsonObject
from descant.core.tokens import Dialect
from descant.engines.base import EngineRequest
from descant.engines.http.adapter import Adapter
from descant.engines.http.failures import UnavailableError


class _Card(Struct):
    id: str
    max_model_len: int | None = None
    parent: str | None = None  # set on an adapter, such as a LoRA


class _Cards(Struct):
    data: list[_Card]


class _Tokenized(Struct):
    tokens: list[int]


class OpenAiRoutes(Adapter):
    ping_path = "/v1/models"  # SGLang's /health generates a token
    # xgrammar comes first, because it also takes Lark, and then misreads some of it.
    dialects: ClassVar[dict[str | None, Dialect]] = {
        None: "structural_tag",
        "xgrammar": "structural_tag",
        "llguidance": "lark",
    }

    routing = frozenset({"priority", "cache_salt"})

    async def find_model(self) -> int | None:
        """Learn the model's name on the server, and return the context length that the server lists for it."""
        listed = await self.client.ask("/v1/models", _Cards)
        cards = {card.id: card for card in listed.data}
        base = next((name for name, card in cards.items() if card.parent is None), None)
        self.served_name = self.choose_model(list(cards), base)
        self._note_adapters(listed)
        card = cards[self.served_name]
        parent = cards.get(card.parent or "", card)
        return card.max_model_len or parent.max_model_len

    async def ping(self) -> None:
        """Adapters come and go while a server runs. One whose list fails may still generate, which /health shows."""
        try:
            listed = await self.client.ask_if_offered("/v1/models", _Cards)
        except UnavailableError:
            await self.client.ping("/health")
        else:
            if listed:
                self._note_adapters(listed)

    def _note_adapters(self, listed: _Cards) -> None:
        self.adapters = tuple(card.id for card in listed.data if card.parent is not None)

    def routing_fields(self, request: EngineRequest) -> JsonObject:
        values = {name: getattr(request.routing, name) for name in sorted(self.routing)}
        return {name: value for name, value in values.items() if value is not None}

    async def tokenize(self, text: str) -> list[int]:
        body = {"model": self.served_name, "prompt": text, "add_special_tokens": False}
        return (await self.client.ask("/tokenize", _Tokenized, body)).tokens
