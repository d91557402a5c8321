"""vLLM's `POST /v1/completions`, with token ids both ways. That ignores images, so they go by another route."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from descant.core.conversation import JsonObject
from descant.core.json_pieces import LongText
from descant.engines.adapters.openai_routes import OpenAiRoutes
from descant.engines.adapters.sampling import neutral_sampling, portable_seed
from descant.engines.base import Ending, EngineRequest
from descant.engines.http.adapter import ServerFacts
from descant.engines.http.failures import Refusal
from descant.engines.http.reader import Reader
from descant.errors import EngineError

# `repetition` cuts off a model that is looping: like the token limit, it leaves the output unfinished.
_REASONS: dict[str, Literal["stop", "length"]] = {"stop": "stop", "length": "length", "repetition": "length"}
_IMAGE_PATH = "/inference/v1/generate"
_FIELD_WITHIN = 1 << 16  # bytes from the start of an event
_PROMPT_FIELD = b'"prompt_token_ids":['
_GRAMMAR_FIELDS = {"structural_tag": "structural_tag", "lark": "grammar"}


class _Probability(Struct):
    token_id: int
    logprob: float | None = None
    top_logprobs: "tuple[_Probability, ...]" = ()


class _Logprobs(Struct):
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float | None] | None] = []
    content: list[_Probability] | None = None  # on the route for images, in place of those two


class _Choice(Struct, gc=False):
    text: str = ""
    token_ids: list[int] | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Details(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int = 0
    prompt_tokens_details: _Details | None = None


class _Event(Struct, gc=False):
    choices: tuple[_Choice, ...] | None = None
    usage: _Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class VllmReader(Reader):
    _reason: Literal["stop", "length"] | None = None  # the usage follows it, in an event of its own

    def read_event(self, data: bytes) -> None:
        event = _decode(data)
        if event.choices is None:
            raise Refusal(event.error)
        for choice in event.choices:
            if choice.token_ids:
                self.ids += choice.token_ids
                if choice.logprobs is not None:
                    self._add_logprobs(choice.token_ids, choice.logprobs)
            elif choice.text and choice.token_ids is None:
                raise EngineError("the engine sent text without token ids; it needs vLLM's return_token_ids")
            if choice.finish_reason is not None:
                if choice.finish_reason not in _REASONS:
                    raise EngineError("the engine aborted the request")
                self._reason = _REASONS[choice.finish_reason]
        if event.usage is None:
            return
        self.prompt_tokens = event.usage.prompt_tokens
        if self._reason is not None and not event.choices:
            details = event.usage.prompt_tokens_details or _Details()
            self.ending = Ending(self._reason, details.cached_tokens or 0)

    def pare(self, line: bytearray) -> None:
        """The first event repeats the prompt's ids, which would take long to pass over, and memory for each choice."""
        field = line.find(_PROMPT_FIELD, 0, _FIELD_WITHIN)
        if field < 0:
            return
        start = field + len(_PROMPT_FIELD)
        end = line.find(b"]", start)
        del line[start : len(line) if end < 0 else end]

    def read_end(self) -> None:
        if self._reason is not None:
            self.ending = Ending(self._reason)

    def _add_logprobs(self, ids: list[int], logprobs: _Logprobs) -> None:
        if logprobs.content is not None:
            for entry in logprobs.content:
                ranked = [(self.alternative(other.token_id), other.logprob) for other in entry.top_logprobs]
                self.add_logprob(self.piece(entry.token_id), entry.logprob, ranked)
            return
        tops = logprobs.top_logprobs or [None] * len(ids)
        for token, value, top in zip(ids, logprobs.token_logprobs, tops, strict=True):
            others = []
            for key, its_value in (top or {}).items():
                other = int(key.removeprefix("token_id:"))
                others.append((self.alternative(other), its_value))
            self.add_logprob(self.piece(token), value, others)


class Vllm(OpenAiRoutes):
    name = "vllm"
    oldest_version = "0.28"  # earlier ones hold gpt-oss's grammars back, and keep the stop tokens from xgrammar
    path = "/v1/completions"
    reader = VllmReader
    grammar_remedy = (
        "Start vLLM with the xgrammar or guidance backend, and either without --reasoning-parser or with "
        """--structured-outputs-config '{"enable_in_reasoning": true}'"""
    )
    image_remedy = "vLLM takes images beside token ids only if it is started with --enable-scale-out"

    async def describe(self) -> ServerFacts:
        context_length = await self.find_model(names_are_aliases=True)
        self.loads_adapters = await self.has_route_to_load_adapters()
        version = await self.client.version("/version")
        return ServerFacts(context_length, version, sees=await self.client.takes_posts_at(_IMAGE_PATH))

    def path_for(self, request: EngineRequest) -> str:
        return _IMAGE_PATH if request.images else self.path

    def body(self, request: EngineRequest, max_tokens: int) -> JsonObject:
        body = {"model": self.name_for(request.routing), "stream": True, **self.routing_fields(request)}
        sampling = self._sampling(request, max_tokens)
        if request.images:
            return body | {
                "token_ids": request.prompt_ids,
                "content_parts": [{"type": "image_url", "url": LongText(image.url)} for image in request.images],
                "sampling_params": sampling,
                # A stream that Descant breaks off never gets to the usage at its end.
                "stream_options": {"include_usage": True, "continuous_usage_stats": True},
            }
        body |= {"prompt": request.prompt_ids, "stream_options": {"include_usage": True}, "return_token_ids": True}
        if "logprobs" in sampling:
            body["return_tokens_as_token_ids"] = True
        return body | sampling

    def _sampling(self, request: EngineRequest, max_tokens: int) -> JsonObject:
        sampling = request.sampling
        constraint = request.constraint
        fields = {
            "max_tokens": max_tokens,
            "stop_token_ids": sorted(self.tokens.stop_ids),
            **neutral_sampling(sampling, top_k_off=-1),
        }
        if sampling.seed is not None:
            fields["seed"] = portable_seed(sampling.seed)
        if sampling.logit_bias:
            fields["logit_bias"] = sampling.logit_bias
        if sampling.logprobs is not None:
            fields["logprobs"] = sampling.logprobs
        if constraint is not None:
            fields["structured_outputs"] = {_GRAMMAR_FIELDS[constraint.dialect]: constraint.source}
        return fields
