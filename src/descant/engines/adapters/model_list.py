"""A server whose `GET /v1/models` lists its model and that model's LoRA adapters."""

import asyncio
import time

from msgspec import Struct

from descant.config.engine import EngineOptions
from descant.core.conversation import Routing
from descant.engines.http.adapter import Adapter
from descant.engines.http.client import Client
from descant.engines.http.failures import UnavailableError
from descant.errors import SetupError


class _Meta(Struct):
    n_ctx: int | None = None
    n_vocab: int | None = None
    n_params: int | None = None


class _Card(Struct):
    id: str
    owned_by: str | None = None
    parent: str | None = None  # set on an adapter
    max_model_len: int | None = None
    meta: _Meta | None = None  # llama-server's


class _Cards(Struct):
    data: list[_Card]


class ListsModels(Adapter):
    ping_path = "/v1/models"  # SGLang's /health generates a token
    lists_adapters = True

    base_name: str | None = None  # not `served_name` if the operator has chosen an adapter
    base_card: _Card | None = None  # in the latest list
    is_sglang = False  # which takes an adapter's bare name for the base model, and wants `base:adapter`

    def __init__(self, client: Client, model: str, options: EngineOptions) -> None:
        super().__init__(client, model, options)
        self._adapters_seen: set[str] = set()
        self._listing = asyncio.Lock()  # so that an older list never replaces a newer one
        self._listed_at = 0.0

    async def find_model(self, *, names_are_aliases: bool) -> int | None:
        """Learn the model's name on the server, and return the context length that the server lists for it."""
        listed = await self.client.ask("/v1/models", _Cards)
        cards = {card.id: card for card in listed.data}
        bases = [name for name, card in cards.items() if card.parent is None]
        is_clear = len(bases) == 1 or names_are_aliases
        self.served_name = self.choose_model(list(cards), bases[0] if bases and is_clear else None)

        card = cards[self.served_name]
        parent = cards.get(card.parent or "", card)
        self.base_name = card.parent or card.id
        self._note_list(listed)
        self.is_sglang = "sglang" in (self.name, parent.owned_by)
        return card.max_model_len or parent.max_model_len or (card.meta or _Meta()).n_ctx

    async def has_route_to_load_adapters(self) -> bool:
        """vLLM has it only if adapters may be loaded while it runs."""
        return await self.client.takes_posts_at("/v1/load_lora_adapter")

    async def list_adapters(self) -> None:
        asked_at = time.monotonic()
        async with self._listing:
            if self._listed_at > asked_at:  # requests that wait together share one list
                return
            started_at = time.monotonic()
            self._note_list(await self.client.ask("/v1/models", _Cards))
            self._listed_at = started_at

    async def ping(self) -> None:
        """Adapters come and go while a server runs. One whose list fails may still generate, which /health shows."""
        try:
            await self.list_adapters()
        except SetupError:
            return
        except UnavailableError:
            await self.client.ping("/health")

    def adapter_meant_by(self, name: str) -> str | None:
        if name in self._adapters_seen:
            return name
        if not self.is_sglang or name in (self.base_name, self.model):
            return None
        for base in (self.base_name, self.model):
            if name.startswith(f"{base}:"):
                return name.removeprefix(f"{base}:")
        after_colon = name.partition(":")[2]  # SGLang does not look at what comes before
        return after_colon if after_colon in self._adapters_seen else None

    def chosen_adapter(self, routing: Routing) -> str | None:
        """Give the request's adapter, or else the operator's, if either has named one."""
        name = self.adapter_meant_by(routing.model) or self.served_name
        return None if name == self.base_name else name

    def name_for(self, routing: Routing) -> str | None:
        adapter = self.chosen_adapter(routing)
        if adapter is None:
            return self.served_name
        return f"{self.base_name}:{adapter}" if self.is_sglang else adapter

    def _note_list(self, listed: _Cards) -> None:
        self.adapters = tuple(card.id for card in listed.data if card.parent is not None)
        self._adapters_seen.update(self.adapters)
        self.base_card = next((card for card in listed.data if card.id == self.base_name), None)
