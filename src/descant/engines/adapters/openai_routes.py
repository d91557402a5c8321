"""The set-up routes that vLLM and SGLang share."""

from typing import ClassVar

from msgspec import Struct

from descant.core.conversation import JsonObject
from descant.core.tokens import Dialect
from descant.engines.adapters.model_list import ListsModels
from descant.engines.base import EngineRequest


class _Tokenized(Struct):
    tokens: list[int]


class OpenAiRoutes(ListsModels):
    # xgrammar comes first, because it also takes Lark, and then misreads some of it.
    dialects: ClassVar[dict[str | None, Dialect]] = {
        None: "structural_tag",
        "xgrammar": "structural_tag",
        "llguidance": "lark",
    }

    keeps_connections = True
    routing = frozenset({"priority", "cache_salt"})

    def routing_fields(self, request: EngineRequest) -> JsonObject:
        values = {name: getattr(request.routing, name) for name in sorted(self.routing)}
        return {name: value for name, value in values.items() if value is not None}

    async def tokenize(self, text: str) -> list[int]:
        body = {"model": self.served_name, "prompt": text, "add_special_tokens": False}
        return (await self.client.ask("/tokenize", _Tokenized, body)).tokens
