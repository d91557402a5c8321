"""The one interface that every engine stands behind: token ids in, token ids out."""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol, TypeAlias, cast, runtime_checkable

from msgspec import Struct

from descant.core.content import PromptImage
from descant.core.conversation import JsonObject, Routing, Sampling
from descant.core.events import Logprob
from descant.core.tokens import Constraint, Dialect, TokenTable


class EngineInfo(Struct, frozen=True):
    """What an engine can do. `sampling` names the fields of `Sampling` that it honours."""

    name: str
    context_length: int | None
    dialect: Dialect | None
    sampling: frozenset[str]
    ignores_constraints: bool = False  # scripted output: send no grammar, and start nothing in the prompt
    hidden_tokens: frozenset[int] = frozenset()  # ids that the model can write, but the engine does not pass on
    cannot_see: str = "the engine takes no images"  # why, and what to do about it; empty if it does take them
    reads_webp: bool = True
    gives_ids: bool = True  # false if it gives only text, from which Descant rebuilds ids
    routing: frozenset[str] = frozenset()  # which of `priority` and `cache_salt` it honours


class EngineRequest(Struct, frozen=True):
    """One completion to make. `sampling.max_tokens` is always set. Requests of one `affinity` share a prefix."""

    prompt_ids: Sequence[int]  # a list, unless the engine is one of Descant's own
    sampling: Sampling
    constraint: Constraint | None = None
    affinity: int = 0
    images: tuple[PromptImage, ...] = ()  # inline and checked; the engine expands each one's placeholder
    routing: Routing = Routing()


class Ending(Struct, frozen=True):
    """How a completion ended.

    `exact` is false where the ids were rebuilt from text; `output_tokens` is then the engine's own count.
    """

    reason: Literal["stop", "length"]
    cached_tokens: int = 0
    exact: bool = True
    output_tokens: int | None = None


class Batch(Struct, gc=False):
    """The tokens that arrived together, the stop token included."""

    ids: list[int]
    logprobs: tuple[Logprob, ...] = ()
    ending: Ending | None = None
    cached_tokens: int = 0  # if known already: a stream that Descant breaks off has no ending
    prompt_tokens: int = 0  # the engine's count, with the images expanded; needed once, and only beside images


# Deals with a batch at once and returns True, or leaves it alone and returns False.
Offer: TypeAlias = Callable[[Batch], bool]


def decline(batch: Batch) -> bool:
    return False


class Forwarded(Struct, frozen=True):
    """An engine's own answer. `read` gives the next piece of its body, or nothing at the end."""

    status: int
    content_type: str
    retry_after: str | None
    read: Callable[[], Awaitable[bytes]]


@runtime_checkable
class Forwards(Protocol):
    """An engine that has HTTP routes of its own."""

    def forward(self, path: str, body: JsonObject, routing: Routing) -> AbstractAsyncContextManager[Forwarded]: ...


class Offering(Protocol):
    """A `generate` that can hand over a batch in the moment that it arrives, without waking its caller.

    It offers each batch that the caller waits for, but the first and the last, and yields only those that are left. It
    also takes packed ids.
    """

    def __call__(self, request: EngineRequest, offer: Offer) -> AsyncGenerator[Batch, None]: ...


def offering(engine: "Engine") -> Offering | None:
    """An engine that wraps one of Descant's has a `generate` of its own, which must not be passed by."""
    if "offer" in inspect.signature(engine.generate).parameters:
        return cast(Offering, engine.generate)
    return None


@runtime_checkable
class HasAdapters(Protocol):
    """An engine that may serve LoRA adapters, each of which a request chooses by `Routing.model`."""

    @property
    def adapters(self) -> tuple[str, ...]: ...

    async def look_for_adapter(self, name: str) -> None:
        """Bring `adapters` up to date if this name may be one that has just been loaded."""


class Engine(Protocol):
    @property
    def ready(self) -> bool:
        """Say whether requests can be served now. It does no I/O, and is false before `start` and after `close`."""

    async def start(self, tokens: TokenTable, encode: Callable[[str], list[int]]) -> EngineInfo:
        """Get ready to serve, or raise SetupError.

        `encode` is the model's tokenizer, control tokens included: an engine that tokenizes differently is refused.
        """

    def generate(self, request: EngineRequest) -> AsyncGenerator[Batch, None]:
        """Stream one completion, up to any of the table's stop ids.

        The first batch is empty and says that the engine has accepted the request; the last has the ending. Every
        other way out is a RequestError or an EngineError. Closing the generator stops the engine's work.
        """

    async def close(self) -> None:
        """Stop all work, and let go of what `start` took."""
