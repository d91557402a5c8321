"""SGLang's `POST /generate`."""

import logging
import re
from typing import Any, TypeAlias

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from descant.config import flag
from descant.core.conversation import JsonObject, Sampling
from descant.core.json_pieces import LongText
from descant.core.tokens import Dialect
from descant.engines.adapters.openai_routes import OpenAiRoutes
from descant.engines.adapters.sampling import neutral_sampling, portable_seed
from descant.engines.adapters.text_prompt import TextPrompts
from descant.engines.base import Ending, EngineRequest
from descant.engines.http.adapter import ServerFacts
from descant.engines.http.failures import Refusal
from descant.engines.http.reader import Reader
from descant.errors import RequestError

logger = logging.getLogger("descant")

_GRAMMAR_FIELDS = {"structural_tag": "structural_tag", "lark": "ebnf"}

# Some of SGLang's processors take these for placeholders, whatever the model's own are.
_OWN_MARKERS = ("<image>", "<video>", "<audio>")
# The models for which SGLang's own chat route sends ids beside images, by architecture or type.
_SEES_FROM_IDS = re.compile("KimiK3|Inkling|ErgoForCausalLM|DeepseekV41|deepseek_v41")

_EXPANDED_PROMPT = re.compile(r"(\d{1,9}) tokens from the input messages")

_Entry: TypeAlias = tuple[float | None, int, Any]  # log probability, id, text


class _Meta(Struct, gc=False):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    finish_reason: dict[str, Any] | None = None
    output_token_logprobs: list[_Entry] | None = None
    output_top_logprobs: list[list[_Entry] | None] | None = None


class _Event(Struct, gc=False):
    output_ids: Raw = Raw(b"[]")  # left undecoded, since it may repeat every id so far
    meta_info: _Meta | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class SglangReader(Reader):
    """Events are cumulative or incremental, by a server flag. In both, the new ids are the last ones."""

    _seen = 0

    def read_event(self, data: bytes) -> None:
        event = _decode(data)
        meta = event.meta_info
        if meta is None:
            raise Refusal(event.error)
        finish = meta.finish_reason
        if finish is not None and finish["type"] not in ("stop", "length"):
            raise Refusal(finish)

        self.cached_tokens = meta.cached_tokens
        self.prompt_tokens = meta.prompt_tokens
        count = meta.completion_tokens - self._seen
        if count > 0:
            self._seen += count
            self.ids += _last_ids(event.output_ids, count)
            if meta.output_token_logprobs:
                tops = meta.output_top_logprobs or []
                self._add_logprobs(meta.output_token_logprobs[-count:], tops[-count:])
        if finish is not None:
            self.ending = Ending(finish["type"], meta.cached_tokens)

    def _add_logprobs(self, entries: list[_Entry], tops: list[list[_Entry] | None]) -> None:
        for (value, token, _), top in zip(entries, tops or [None] * len(entries), strict=True):
            others = [(self.alternative(other), its_value) for its_value, other, _ in top or ()]
            self.add_logprob(self.piece(token), value, others)


def _last_ids(array: Raw, count: int) -> list[int]:
    numbers = bytes(array)[1:-1].rsplit(b",", count)[-count:]
    if len(numbers) < count:
        raise ValueError("fewer ids than counted")
    return list(map(int, numbers))


class _ServerInfo(Struct):
    version: str | None = None
    max_req_input_len: int | None = None
    grammar_backend: str | None = None
    speculative_algorithm: str | None = None
    enable_deterministic_inference: bool = False
    enable_lora: bool | None = None
    enable_priority_scheduling: bool = False
    schedule_low_priority_values_first: bool = False
    default_priority_value: int | None = None


class _ModelInfo(Struct):
    has_image_understanding: bool = False
    model_type: str | None = None
    architectures: list[str] | None = None


class Sglang(OpenAiRoutes):
    name = "sglang"
    oldest_version = "0.5.12"  # earlier ones pin an xgrammar that cannot match a token by its id
    path = "/generate"
    reader = SglangReader
    grammar_remedy = "Start SGLang with --grammar-backend xgrammar or llguidance"
    image_remedy = "SGLang does not report that it serves this model with vision; start it with --enable-multimodal"

    _server = _ServerInfo()

    async def describe(self) -> ServerFacts:
        listed_length = await self.find_model(names_are_aliases=True)
        server = await self.client.ask_if_offered("/server_info", _ServerInfo)
        self._server = server or _ServerInfo()
        self.loads_adapters = server is None or bool(server.enable_lora)
        self.routing = OpenAiRoutes.routing
        if not self._server.enable_priority_scheduling:
            self.routing -= {"priority"}
        self._text_prompts = TextPrompts(self.tokens, _OWN_MARKERS)
        model = await self.client.ask_if_offered("/model_info", _ModelInfo) or _ModelInfo()
        kinds = [model.model_type or "", *(model.architectures or ())]
        self._sees_from_ids = any(map(_SEES_FROM_IDS.search, kinds))
        return ServerFacts(
            self._context_length(listed_length), self._server.version, sees=model.has_image_understanding
        )

    def amend(self, refusal: Refusal, request: EngineRequest) -> EngineRequest | None:
        """SGLang refuses a token limit that the context has no room for. With images, only it knows that room."""
        counted = _EXPANDED_PROMPT.search(refusal.message)
        if not (counted and request.images and self.info.context_length):
            return None
        room = self.info.context_length - int(counted[1])
        if not 0 < room < (request.sampling.max_tokens or 0):
            return None
        return replace(request, sampling=replace(request.sampling, max_tokens=room))

    def dialects_to_try(self) -> list[Dialect]:
        backend = self._server.grammar_backend
        if backend and backend in self.dialects:
            return [self.dialects[backend]]
        return super().dialects_to_try()

    def _context_length(self, listed_length: int | None) -> int | None:
        """Find the real limit. It is below the listed one if the KV pool is smaller, or draft tokens need room."""
        if self._server.max_req_input_len is not None:
            return self._server.max_req_input_len + 1
        if self.options.context_length is None:
            logger.warning(
                "cannot read %s/server_info, which has the engine's real context length. "
                "If short requests are refused as too long, set a lower %s",
                self.client.url,
                flag("context_length"),
            )
        return listed_length and listed_length - 1  # some versions refuse a request that fills it exactly

    def _check_seed(self, sampling: Sampling) -> None:
        ignores_seeds = self._server.speculative_algorithm and not self._server.enable_deterministic_inference
        is_greedy = sampling.temperature == 0 or sampling.top_k == 1
        if ignores_seeds and not is_greedy:
            cause = "SGLang ignores seeds under speculative decoding, unless it has --enable-deterministic-inference"
            raise RequestError(cause, param="seed")

    def routing_fields(self, request: EngineRequest) -> JsonObject:
        """As on vLLM, a lower priority goes first and none means 0. SGLang's own way is higher first and none last."""
        fields = super().routing_fields(request)
        if "priority" in self.routing and self._server.default_priority_value is None:
            fields.setdefault("priority", 0)
        if "priority" in fields and not self._server.schedule_low_priority_values_first:
            fields["priority"] = -fields["priority"]
        return fields

    def _prompt(self, request: EngineRequest) -> JsonObject:
        """Beside images, most models need text. Given ids, some lose the tokens around each image."""
        if not request.images or self._sees_from_ids:
            return {"input_ids": request.prompt_ids}
        placeholders = [self.tokens.decode(request.prompt_ids[image.start : image.stop]) for image in request.images]
        return {"text": self._text_prompts.write(request, (), placeholders.__getitem__)}

    def body(self, request: EngineRequest, max_tokens: int) -> JsonObject:
        sampling = request.sampling
        constraint = request.constraint
        params = {
            "max_new_tokens": max_tokens,
            "stop_token_ids": sorted(self.tokens.stop_ids),
            **neutral_sampling(sampling, top_k_off=-1),
        }
        if sampling.seed is not None:
            self._check_seed(sampling)
            params["sampling_seed"] = portable_seed(sampling.seed)
        if sampling.logit_bias:
            params["logit_bias"] = sampling.logit_bias
        if constraint is not None:
            params[_GRAMMAR_FIELDS[constraint.dialect]] = constraint.source
        body = self._prompt(request) | {"stream": True, "sampling_params": params}
        body |= self.routing_fields(request)
        if request.images:
            body["image_data"] = [LongText(image.url) for image in request.images]
        if adapter := self.chosen_adapter(request.routing):
            body["lora_path"] = adapter
        if sampling.logprobs is not None:
            body |= {"return_logprob": True, "top_logprobs_num": sampling.logprobs}
        return body
