"""llama-server's `POST /completion`."""

import logging
from collections.abc import Sequence
from typing import ClassVar
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

from descant.config import flag
from descant.core.conversation import JsonObject
from descant.core.tokens import Dialect
from descant.engines.adapters.llamacpp_reader import LlamaCppReader
from descant.engines.adapters.sampling import neutral_sampling, portable_seed
from descant.engines.adapters.text_prompt import TextPrompts, tokens_to_preserve
from descant.engines.base import EngineRequest
from descant.engines.http.adapter import Adapter, ServerFacts, base64_of
from descant.engines.http.failures import ChangedError

logger = logging.getLogger("descant")

_RANDOM_SEED = 0xFFFFFFFF
_GRAMMAR_HEADS = {"gbnf": "", "lark": "%llguidance {}\n"}
# The server's command line can switch these on for requests that do not mention them.
_OTHER_SAMPLERS_OFF = {
    "typical_p": 1.0,
    "top_n_sigma": -1.0,
    "xtc_probability": 0.0,
    "dry_multiplier": 0.0,
    "dynatemp_range": 0.0,
    "mirostat": 0,
    "ignore_eos": False,
}


class _Settings(Struct):
    n_ctx: int


class _Modalities(Struct):
    vision: bool = False


class _Props(Struct):
    default_generation_settings: _Settings
    modalities: _Modalities | None = None
    media_marker: str = "<__media__>"  # in builds that do not choose a random one
    build_info: str | None = None
    model_path: str | None = None
    eos_token: str | None = None

    @property
    def sees(self) -> bool:
        return self.modalities is not None and self.modalities.vision


class _Tokenized(Struct):
    tokens: list[int]


class LlamaCpp(Adapter):
    name = "llamacpp"
    oldest_version = "b9222"  # the oldest that was run
    path = "/completion"
    ping_path = "/props"  # which neither wakes a sleeping model nor, in router mode, loads one
    reader = LlamaCppReader
    dialects: ClassVar[dict[str | None, Dialect]] = {None: "gbnf", "gbnf": "gbnf", "llguidance": "lark"}
    grammar_remedy = "Upgrade llama-server"
    image_remedy = "llama-server takes images only if it is started with the model's projector file, as --mmproj"
    reads_webp = False
    starts_quickly = True

    _aborts_on_lark = False

    async def describe(self) -> ServerFacts:
        self._preserved = msgspec.Raw(msgspec.json.encode(tokens_to_preserve(self.tokens)))
        name = self.options.engine_model  # a server in router mode has several models
        self.served_name = name or self.model
        self._route = {"model": name} if name else {}
        self._set_up = await self._read_set_up()
        props = await self.client.ask(f"/props?{urlencode(self._route)}".rstrip("?"), _Props)
        version = props.build_info
        if version and version.startswith("b1-"):  # built from a checkout without its history, as conda-forge does
            version = None
        if props.sees:
            self._marker = props.media_marker
            self._text_prompts = TextPrompts(self.tokens, [props.media_marker])
            self._added = await self._tokenize("", add_special=True)
        return ServerFacts(props.default_generation_settings.n_ctx, version, sees=props.sees)

    async def ping(self) -> None:
        set_up = await self._read_set_up()
        if set_up is not None and set_up != self._set_up:
            raise ChangedError

    async def _read_set_up(self) -> _Props | None:
        props = await self.client.ask_if_offered(self.ping_path, _Props)
        if props and not props.sees:
            props.media_marker = ""  # each replica behind a balancer has its own
        return props

    def dialects_to_try(self) -> list[Dialect]:
        """A build without llguidance aborts on a Lark grammar, and no route tells the two apart. All read GBNF."""
        if self.dialects[self.options.grammar_backend] == "lark" and not self._aborts_on_lark:
            return ["lark", "gbnf"]
        return ["gbnf"]

    def broke_on(self, dialect: Dialect) -> None:
        if dialect == "lark" and self.options.grammar_backend:
            self._aborts_on_lark = True
            logger.warning(
                "llama-server at %s ended when it got a Lark grammar, so it was built without llguidance. "
                "Start it again, and leave out %s",
                self.client.url,
                flag("grammar_backend"),
            )

    async def tokenize(self, text: str) -> list[int]:
        return await self._tokenize(text, add_special=False)

    async def _tokenize(self, text: str, *, add_special: bool) -> list[int]:
        body = {"content": text, "add_special": add_special, "parse_special": True, **self._route}
        return (await self.client.ask("/tokenize", _Tokenized, body)).tokens

    def _prompt(self, request: EngineRequest) -> Sequence[int] | JsonObject:
        """Beside an image, the server takes only a string."""
        if not request.images:
            return request.prompt_ids
        text = self._text_prompts.write(request, self._added, lambda _: self._marker)
        return {"prompt_string": text, "multimodal_data": [base64_of(image) for image in request.images]}

    def body(self, request: EngineRequest, max_tokens: int) -> JsonObject:
        sampling = request.sampling
        constraint = request.constraint
        body = {
            "prompt": self._prompt(request),
            "stream": True,
            "return_tokens": True,
            "return_progress": True,  # gives the cached count early, for streams that we end ourselves
            "cache_prompt": True,
            "n_predict": max_tokens,
            "stop": [],  # a stop string would also match a stop token's spelling in ordinary text
            "preserved_tokens": self._preserved,
            "seed": _RANDOM_SEED,
            "logit_bias": list((sampling.logit_bias or {}).items()),
            "n_probs": 0,
            **neutral_sampling(sampling, top_k_off=0, repetition="repeat_penalty"),
            **_OTHER_SAMPLERS_OFF,
            **self._route,
        }
        if sampling.seed is not None:
            body["seed"] = portable_seed(sampling.seed)
        if sampling.logprobs is not None:
            body["n_probs"] = max(1, sampling.logprobs)
        if constraint is not None:
            body["grammar"] = _GRAMMAR_HEADS[constraint.dialect] + constraint.source
        return body
