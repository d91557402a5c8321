"""What differs between engines that are reached over HTTP. The streaming itself is in remote.py."""

import asyncio
import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import msgspec
from msgspec import Struct

from descant.config import flag
from descant.config.engine import EngineOptions
from descant.core.content import PromptImage
from descant.core.conversation import JsonObject, Routing, Sampling
from descant.core.heavy_json import encode_gradually
from descant.core.json_pieces import LongText, encode_in_pieces
from descant.core.tokens import Dialect, TokenTable
from descant.engines.base import EngineInfo, EngineRequest
from descant.engines.http.client import Client
from descant.engines.http.failures import Refusal
from descant.engines.http.quotes import without_quotes
from descant.engines.http.reader import Reader
from descant.engines.http.transfer import Pieces, Transfer
from descant.errors import ContextOverflowError, DescantError, EngineError, RequestError, SetupError

_ERROR_BODY_BYTES = 65536
_COUNT = re.compile(r"\b\d{1,9}\b")


class ServerFacts(Struct, frozen=True):
    """What a server says about itself."""

    context_length: int | None
    version: str | None
    hidden_tokens: frozenset[int] = frozenset()  # that the model can write, but the server does not pass on
    sees: bool = False  # whether it takes images


class Adapter(ABC):
    """One server of one kind of engine. startup.py sets `tokens`, `tokenize_here` and `info`."""

    name: ClassVar[str]
    oldest_version: ClassVar[str]
    path: ClassVar[str]
    ping_path: ClassVar[str]  # a GET that costs the server nothing
    reader: ClassVar[type[Reader]]
    dialects: ClassVar[Mapping[str | None, Dialect]]  # by grammar backend; None is the engine's usual one
    grammar_remedy: ClassVar[str] = ""  # what to do about a server that enforces no grammar
    image_remedy: ClassVar[str] = "the engine takes no images"  # what to do about one that takes none
    reads_webp: ClassVar[bool] = True
    keeps_connections: ClassVar[bool] = False  # llama-server, for one, breaks a connection that has carried a stream
    starts_quickly: ClassVar[bool] = False  # so that it can be down and back between two pings
    gives_ids = True
    sampling: ClassVar[frozenset[str]] = frozenset(Sampling.__struct_fields__)
    routing: frozenset[str] = frozenset()
    lists_adapters: ClassVar[bool] = False
    loads_adapters = False  # whether it is known to take new ones while it runs

    tokens: TokenTable
    tokenize_here: Callable[[str], list[int]]
    served_name: str | None = None
    adapters: tuple[str, ...] = ()  # the names of the LoRA adapters that it lists now
    info: EngineInfo
    enforced_before: Dialect | None = None  # stands if the server is too busy to be checked when it comes back

    def __init__(self, client: Client, model: str, options: EngineOptions) -> None:
        backend = options.grammar_backend
        if backend not in (None, "none", *self.dialects):
            known = ", ".join([*filter(None, self.dialects), "none"])
            raise SetupError(f"the {self.name} engine has no grammar backend {backend!r}; it takes: {known}")
        self.client = client
        self.model = model
        self.options = options

    @abstractmethod
    async def describe(self) -> ServerFacts:
        """Ask the server about itself, and keep what later requests need.

        Requests may be written meanwhile, so nothing is replaced until its new value is whole.
        """

    @abstractmethod
    async def tokenize(self, text: str) -> list[int] | None:
        """Return the server's ids for `text`, with control tokens parsed and none added, or None if it cannot say."""

    @abstractmethod
    def body(self, request: EngineRequest, max_tokens: int) -> JsonObject:
        """Write a request in the engine's own fields."""

    async def ping(self) -> None:
        """Raise UnavailableError unless the server answers, or if it shows that it has changed."""
        await self.client.ping(self.ping_path)

    async def list_adapters(self) -> None:  # noqa: B027
        """Bring `adapters` up to date."""

    def adapter_meant_by(self, name: str) -> str | None:
        """Give the LoRA adapter that a client's name for the model stands for, even if the server lacks it now."""
        return None

    def name_for(self, routing: Routing) -> str | None:
        return self.served_name

    def path_for(self, request: EngineRequest) -> str:
        return self.path

    def amend(self, refusal: Refusal, request: EngineRequest) -> EngineRequest | None:
        """Give the request to send instead, if a refusal shows how it must differ."""
        return None

    def dialects_to_try(self) -> list[Dialect]:
        """List the grammar languages that are safe to try on the server, the best first."""
        return list(dict.fromkeys(self.dialects.values()))

    def broke_on(self, dialect: Dialect) -> None:  # noqa: B027
        """Note that the server dropped the connection when it was given a grammar in this language."""

    def encode(self, request: EngineRequest) -> Pieces:
        """Make a request's body. What engines ignore, answer with a broken stream or die of is refused here."""
        max_tokens = self._token_limit(request)
        for token in request.sampling.logit_bias or ():
            if not 0 <= token < len(self.tokens.pieces):
                raise RequestError(f"the token id {token} is not in the vocabulary", param="logit_bias")
        if request.images and self.info.cannot_see:
            raise EngineError(f"the engine no longer takes images: {self.info.cannot_see}")
        if not self.reads(request):
            assert request.constraint is not None
            raise EngineError(
                f"the {self.name} engine cannot read a {request.constraint.dialect} grammar; "
                "if its grammar backend has changed, restart Descant"
            )
        return encode_in_pieces(self.body(request, max_tokens))

    def reads(self, request: EngineRequest) -> bool:
        """Say whether the server takes the request's images and enforces its grammar, if it has any."""
        if request.images and self.info.cannot_see:
            return False
        return request.constraint is None or request.constraint.dialect == self.info.dialect

    async def post(self, request: EngineRequest, body: Pieces, patience: float) -> Transfer:
        """Start a generation, and return its stream. Any status but 200 is a Refusal."""
        interval = min(patience, self.options.token_timeout)
        path = self.path_for(request)
        headers = _headers(request.routing)
        transfer = await self.client.send(path, body, patience, interval, headers, keep_alive=self.keeps_connections)
        if transfer.status == 200:
            return transfer
        with contextlib.closing(transfer):
            content = await transfer.read_all(_ERROR_BODY_BYTES)
        raise Refusal(_error_report(content), transfer.status, transfer.header(b"retry-after"))

    async def forward(self, path: str, body: JsonObject, routing: Routing) -> Transfer:
        """Send a client's own request, under the name by which the server knows the model."""
        encoded = await asyncio.to_thread(encode_gradually, body | {"model": self.name_for(routing)})
        patience = self.options.first_token_timeout
        interval = min(patience, self.options.token_timeout)
        return await self.client.send(path, [encoded], patience, interval, _headers(routing))

    def explain(self, refusal: Refusal, request: EngineRequest) -> DescantError:
        """Turn the engine's report on a request into the error for its client."""
        known_ids = [token for token in request.prompt_ids if 0 <= token < len(self.tokens.pieces)]
        words = without_quotes(refusal.message, self.tokens.decode(known_ids), self.client.key)
        prompt_tokens = len(request.prompt_ids)
        if request.images:  # only the engine knows how long they make the prompt, and says so if it is too long
            prompt_tokens = max([prompt_tokens, *map(int, _COUNT.findall(refusal.message))])
        return refusal.explain(prompt_tokens, self.info.context_length, words)

    def choose_model(self, served: Sequence[str], fallback: str | None) -> str:
        """Find the model's name on the server: the operator's word, else Descant's name for it, else `fallback`."""
        name = self.options.engine_model
        if not name:
            name = self.model if self.model in served else fallback
        if name is not None and name in served:
            return name
        problem = f"has no model {name!r}" if name else "does not serve exactly one model"
        names = ", ".join(served) or "none"
        raise SetupError(f"the engine at {self.client.url} {problem}; {flag('engine_model')} takes one of: {names}")

    def _token_limit(self, request: EngineRequest) -> int:
        """Cut the request's token limit to the room that its prompt leaves."""
        prompt_tokens = len(request.prompt_ids)
        max_tokens = request.sampling.max_tokens
        context_length = self.info.context_length
        if not prompt_tokens:
            raise RequestError("the prompt is empty")
        if max_tokens is None or max_tokens < 1:
            raise RequestError("must be at least 1", param="max_tokens")
        if context_length is None:
            return max_tokens
        if prompt_tokens >= context_length:
            raise ContextOverflowError(prompt_tokens, context_length)
        return min(max_tokens, context_length - prompt_tokens)


def base64_of(image: PromptImage) -> LongText:
    return LongText(image.url, image.url.find(",") + 1)


def _headers(routing: Routing) -> dict[str, str]:
    return {"X-Request-Id": routing.request_id, "traceparent": routing.traceparent}


def _error_report(content: bytes) -> object:
    try:
        return msgspec.json.decode(content)
    except (ValueError, RecursionError):  # a proxy's page, for one
        return content.decode(errors="replace")
