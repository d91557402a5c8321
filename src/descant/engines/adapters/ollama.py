"""Ollama's `POST /api/generate` in raw mode: text in and text out, so ids are rebuilt from the text."""

from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from descant.config.engine import DEFAULT_CONTEXT_LIMIT
from descant.core.conversation import JsonObject
from descant.core.tokens import Dialect
from descant.engines.adapters.sampling import neutral_sampling, portable_seed
from descant.engines.adapters.text_prompt import TextPrompts
from descant.engines.base import Ending, EngineRequest
from descant.engines.http.adapter import Adapter, ServerFacts, base64_of
from descant.engines.http.failures import Refusal
from descant.engines.http.reader import Reader
from descant.engines.http.startup import release_of

# From this version on, Ollama runs llama-server and asks it to show no control token in raw mode.
# See https://github.com/ollama/ollama/issues/16976.
_FIRST_TO_HIDE_CONTROLS = (0, 30)
_CONTROL_TYPE = 3  # in a GGUF's tokenizer.ggml.token_type


class _Probability(Struct):
    token: str = ""
    logprob: float | None = None
    top_logprobs: "tuple[_Probability, ...]" = ()


class _Event(Struct, gc=False):
    response: str = ""
    done: bool | None = None
    done_reason: str = ""
    eval_count: int | None = None
    prompt_eval_count: int = 0
    logprobs: tuple[_Probability, ...] = ()
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class OllamaReader(Reader):
    """An event is one token, or the few that make a character. So a control token's spelling, alone, is that token."""

    _count = 0

    def read_event(self, data: bytes) -> None:
        event = _decode(data)
        if event.done is None or (event.done and event.done_reason not in ("stop", "length")):
            raise Refusal(event.error)
        self.prompt_tokens = event.prompt_eval_count
        if event.response:
            self._count += 1
            control = self.tokens.controls.get(event.response)
            if control is None:
                self.ids += self.tokens.spell(event.response.encode())
            else:
                self.ids.append(control)
            for entry in event.logprobs:
                others = [(other.token.encode(), other.logprob) for other in entry.top_logprobs]
                self.add_logprob(entry.token.encode(), entry.logprob, others)
            if control in self.tokens.stop_ids:
                self.ending = Ending("stop", exact=False, output_tokens=event.eval_count or self._count)
                return
        if event.done_reason == "stop":  # it does not say at which token
            self.ids += sorted(self.tokens.stop_ids)[:1]
            self.ending = Ending("stop", exact=False, output_tokens=event.eval_count)
        elif event.done:
            self.ending = Ending("length", exact=False, output_tokens=event.eval_count)


class _Tag(Struct):
    name: str


class _Tags(Struct):
    models: list[_Tag]


class _Shown(Struct):
    model_info: dict[str, Any] = {}
    capabilities: list[str] = []


class Ollama(Adapter):
    name = "ollama"
    oldest_version = "0.24"  # the oldest that was run
    path = "/api/generate"
    ping_path = "/api/version"
    reader = OllamaReader
    dialects: ClassVar[dict[str | None, Dialect]] = {None: "json_schema"}
    sampling = Adapter.sampling - {"logit_bias"}
    image_remedy = "this Ollama model has no vision; create it with its projector file as a second FROM line"
    reads_webp = False
    gives_ids = False

    async def describe(self) -> ServerFacts:
        self.served_name = await self._find_model()
        version = await self.client.version("/api/version")
        hides_controls = release_of(version) >= _FIRST_TO_HIDE_CONTROLS
        # Only a verbose answer has the vocabulary.
        shown = await self.client.ask("/api/show", _Shown, {"model": self.served_name, "verbose": hides_controls})
        metadata = shown.model_info

        # Ollama puts this token before every prompt, also one that already starts with it.
        self._added = [metadata.get("tokenizer.ggml.bos_token_id", -1)] if _adds_bos(metadata) else []
        sees = "vision" in shown.capabilities
        self._text_prompts = TextPrompts(self.tokens, ["[img-"] if sees else [])
        hidden_tokens = self._control_tokens(metadata) if hides_controls else frozenset()
        return ServerFacts(self._context_length(metadata), version, hidden_tokens, sees)

    async def _find_model(self) -> str:
        tags = await self.client.ask("/api/tags", _Tags)
        names = [tag.name for tag in tags.models]
        short_names = [name.removesuffix(":latest") for name in names if name.endswith(":latest")]
        only_model = names[0] if len(names) == 1 else None
        return self.choose_model([*names, *short_names], only_model)

    def _context_length(self, metadata: JsonObject) -> int:
        trained = metadata.get(f"{metadata.get('general.architecture')}.context_length")
        wanted = self.options.context_length or DEFAULT_CONTEXT_LIMIT
        return min(wanted, trained) if isinstance(trained, int) else wanted

    def _control_tokens(self, metadata: JsonObject) -> frozenset[int]:
        """List the tokens that llama.cpp hides. It shows an added token that is not special, such as Qwen's tags."""
        kinds = metadata.get("tokenizer.ggml.token_type")
        if not kinds:
            return frozenset(self.tokens.controls.values())
        return frozenset(token for token, kind in enumerate(kinds) if kind == _CONTROL_TYPE)

    async def tokenize(self, text: str) -> None:
        return None

    def body(self, request: EngineRequest, max_tokens: int) -> JsonObject:
        sampling = request.sampling
        options = {
            "num_predict": max_tokens,
            "num_ctx": self.info.context_length,
            "stop": [],  # or the stop strings stored with the model apply
            "seed": -1,
            **neutral_sampling(sampling, top_k_off=0, repetition="repeat_penalty"),
        }
        if sampling.seed is not None:
            options["seed"] = portable_seed(sampling.seed)
        body: JsonObject = {
            "model": self.served_name,
            "prompt": self._text_prompts.write(request, self._added, "[img-{}]".format),
            "raw": True,
            "stream": True,
            "truncate": False,  # or the start of a long prompt is dropped in silence
            "shift": False,
            "options": options,
        }
        if request.images:
            body["images"] = [base64_of(image) for image in request.images]
        if sampling.logprobs is not None:
            body |= {"logprobs": True, "top_logprobs": sampling.logprobs}
        if request.constraint is not None:
            body["format"] = msgspec.Raw(request.constraint.source.encode())
        return body


def _adds_bos(metadata: JsonObject) -> bool:
    """Where a GGUF does not say, llama.cpp adds the token for SentencePiece and for Llama 3."""
    by_default = metadata.get("tokenizer.ggml.model") == "llama" or metadata.get("tokenizer.ggml.pre") == "llama-bpe"
    return bool(metadata.get("tokenizer.ggml.add_bos_token", by_default))
