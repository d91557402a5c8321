"""How the child differs from any llama-server: its build is pinned, and is known to have llguidance."""

from typing import ClassVar

from msgspec.structs import replace

from descant.config import flag
from descant.core.tokens import Dialect
from descant.engines.adapters.llamacpp import LlamaCpp
from descant.engines.http.adapter import ServerFacts


class EmbeddedAdapter(LlamaCpp):
    name = "embedded"
    dialects: ClassVar[dict[str | None, Dialect]] = {**LlamaCpp.dialects, None: "lark"}
    grammar_remedy = "Install the embedded extra again"
    image_remedy = (
        f"the embedded engine takes images only with the model's projector file, given as {flag('projector')}"
    )

    async def describe(self) -> ServerFacts:
        # xllamacpp's build reports no number. The pinned one is later than the oldest that Descant supports.
        return replace(await super().describe(), version=self.oldest_version)
