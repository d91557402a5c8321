"""Any server with OpenAI's `POST /v1/completions`. What more it can do is found by trying, at the start."""

import contextlib
import logging
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Struct

from descant.core.conversation import JsonObject
from descant.core.tokens import Dialect, TokenTable
from descant.engines.adapters.sampling import neutral_sampling, portable_seed
from descant.engines.adapters.text_prompt import TextPrompts, ids_of_text, tokens_to_preserve
from descant.engines.base import Ending, EngineRequest
from descant.engines.http.adapter import Adapter, ServerFacts
from descant.engines.http.failures import Refusal, UnavailableError
from descant.engines.http.reader import Reader
from descant.errors import SetupError

logger = logging.getLogger("descant")

_SAMPLE = "The quick brown fox, 12345 times: naïve 你好 🦜\n\tdef f(x): return {'a': [x]}"
_STANDARD = ("temperature", "top_p", "presence_penalty", "frequency_penalty")
_PROBE_SECONDS = 60.0


class _Details(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None


class _Choice(Struct, gc=False):
    text: str | None = None
    token_ids: list[int] | None = None
    finish_reason: str | None = None


class _Event(Struct, gc=False):
    choices: tuple[_Choice, ...] | None = None
    usage: _Usage | None = None
    error: Any = None


class _Meta(Struct):
    n_ctx: int | None = None


class _Card(Struct):
    id: str
    parent: str | None = None
    max_model_len: int | None = None
    meta: _Meta | None = None  # llama-server's


class _Cards(Struct):
    data: list[_Card]


_decode = msgspec.json.Decoder(_Event).decode


class OpenAiReader(Reader):
    """Takes ids where the server gives them, and else rebuilds them from its text."""

    _reason: Literal["stop", "length"] | None = None
    _exact = True
    _usage = _Usage()
    _last: int | None = None

    def read_event(self, data: bytes) -> None:
        event = _decode(data)
        if event.error is not None or (event.choices is None and event.usage is None):
            raise Refusal(event.error)
        self._usage = event.usage or self._usage
        for choice in event.choices or ():
            self._add(choice)
            if choice.finish_reason and self._reason is None:
                self._reason = _reason_of(choice.finish_reason)
        if self._reason and event.usage:
            self.read_end()

    def read_end(self) -> None:
        if self._reason is None:
            return
        if self._reason == "stop" and self._last not in self.tokens.stop_ids:  # most do not say at which token
            self.ids += sorted(self.tokens.stop_ids)[:1]
            self._exact = False
        details = self._usage.prompt_tokens_details or _Details()
        count = None if self._exact else self._usage.completion_tokens
        self.ending = Ending(self._reason, details.cached_tokens or 0, self._exact, count)

    def _add(self, choice: _Choice) -> None:
        if self._last in self.tokens.stop_ids:  # the server does not know that this token ends a turn
            if choice.text or choice.token_ids:
                self._reason = "stop"
                self.read_end()
            return
        ids = choice.token_ids
        if ids is None and choice.text:
            ids = ids_of_text(choice.text, self.tokens)
            self._exact = False
        for token in ids or ():
            self.ids.append(token)
            self._last = token
            if token in self.tokens.stop_ids:
                self._reason = "stop"
                return


def _reason_of(finish_reason: str) -> Literal["stop", "length"]:
    if finish_reason == "length":
        return "length"
    if finish_reason in ("stop", "eos", "eos_token", "stop_sequence"):
        return "stop"
    raise Refusal(f"it ended the reply with the reason {finish_reason[:32]!r}")


class OpenAi(Adapter):
    name = "openai"
    oldest_version = ""
    path = "/v1/completions"
    ping_path = "/v1/models"
    reader = OpenAiReader
    dialects: ClassVar[dict[str | None, Dialect]] = {}
    image_remedy = "/v1/completions takes no images; use the adapter for this kind of engine"
    sampling = frozenset({"max_tokens", "seed", "logit_bias", *_STANDARD})

    async def describe(self) -> ServerFacts:
        context_length = await self._find_model()
        self._text_prompts = TextPrompts(self.tokens)
        self._extensions = _extensions(self.tokens)
        answer = await self._complete(_SAMPLE)
        if answer is None:  # it may refuse fields that it does not know
            self._extensions = {}
            answer = await self._complete(_SAMPLE)
        if answer is None:
            raise SetupError(f"the server at {self.client.url} refuses a plain request to {self.path}")

        ids = self.tokenize_here(_SAMPLE)
        self._adds_a_token = self._tokens_added(answer, ids) == 1
        self.gives_ids = any(choice.token_ids for choice in answer.choices or ())
        by_ids = await self._complete(ids)
        self._takes_ids = by_ids is not None and _counted(by_ids) in (None, len(ids))
        shows_controls = self.gives_ids or await self._shows_controls()
        self._report(shows_controls)
        hidden = self.tokens.special_ids - self.tokens.stop_ids if shows_controls is False else frozenset()
        return ServerFacts(context_length, None, hidden)

    async def tokenize(self, text: str) -> None:
        return None

    def body(self, request: EngineRequest, max_tokens: int) -> JsonObject:
        sampling = request.sampling
        prompt: list[int] | str = request.prompt_ids
        if not self._takes_ids:
            added = self.tokens.bos_ids if self._adds_a_token else ()
            prompt = self._text_prompts.write(request, added, str)
        values = neutral_sampling(sampling, top_k_off=0)
        body: JsonObject = {
            "model": self.name_for(request.routing),
            "prompt": prompt,
            "max_tokens": max_tokens,
            "stream": True,
        }
        body |= {name: values[name] for name in _STANDARD} | {"stream_options": {"include_usage": True}}
        if sampling.seed is not None:
            body["seed"] = portable_seed(sampling.seed)
        if sampling.logit_bias:
            body["logit_bias"] = sampling.logit_bias
        return body | self._extensions

    async def _find_model(self) -> int | None:
        cards = {card.id: card for card in (await self.client.ask("/v1/models", _Cards)).data}
        bases = [name for name, card in cards.items() if card.parent is None]
        self.served_name = self.choose_model(list(cards), bases[0] if len(bases) == 1 else None)
        self.adapters = tuple(name for name in cards if name not in bases)
        card = cards[self.served_name]
        return card.max_model_len or (card.meta or _Meta()).n_ctx

    async def _complete(self, prompt: str | list[int], **fields: object) -> _Event | None:
        """Ask for one token, or give None if the server refuses the request."""
        body = {"model": self.served_name, "prompt": prompt, "max_tokens": 1, "temperature": 0}
        encoded = msgspec.json.encode(body | self._extensions | fields)
        with contextlib.closing(await self.client.send(self.path, encoded, _PROBE_SECONDS)) as transfer:
            if transfer.status in (429, 502, 503, 504):
                raise UnavailableError(f"the engine is not ready (HTTP {transfer.status})")
            if transfer.status != 200:
                return None
            with contextlib.suppress(ValueError):
                return _decode(await transfer.read_all(1 << 20))
        return None

    def _tokens_added(self, answer: _Event, ids: list[int]) -> int:
        """Compare the server's count of a sample with ours. It may add a token at each end."""
        counted = _counted(answer)
        if counted is None:
            return 0
        if not 0 <= counted - len(ids) <= 2:
            raise SetupError(
                f"the engine at {self.client.url} does not use the vocabulary of {self.model}: a sample text is "
                f"{counted} tokens there, and {len(ids)} here. Give Descant the model that the engine serves"
            )
        return counted - len(ids)

    async def _shows_controls(self) -> bool | None:
        """Force a control token, and see whether it comes back. None if the server does not let one be forced."""
        candidates = self.tokens.special_ids - self.tokens.stop_ids
        if not candidates:
            return True
        shown_first = map(self.tokens.controls.get, tokens_to_preserve(self.tokens))
        token = next((token for token in shown_first if token in candidates), min(candidates))
        answer = await self._complete(_SAMPLE, logit_bias={token: 100})
        if answer is None:
            return None
        text = "".join(choice.text or "" for choice in answer.choices or ())
        if self.tokens.decode([token]) in text:
            return True
        return None if text else False

    def _report(self, shows_controls: bool | None) -> None:
        prompts = "takes token ids" if self._takes_ids else "takes only text, so earlier turns are not token-exact"
        replies = (
            "gives token ids" if self.gives_ids else "gives only text, so a marker's spelling counts as the marker"
        )
        logger.info(
            "the engine at %s %s. It %s. It gets no grammars, so forced calls and schemas are only checked afterwards",
            *(self.client.url, prompts, replies),
        )
        if shows_controls is None:
            logger.warning(
                "could not find out whether the engine at %s returns control tokens. If it hides them, some models' "
                "calls and reasoning will read as text: run `descant check` on this server",
                self.client.url,
            )


def _counted(answer: _Event) -> int | None:
    return (answer.usage or _Usage()).prompt_tokens


def _extensions(tokens: TokenTable) -> JsonObject:
    """Ask, in the words of each server that has some, for ids and for control tokens."""
    return {
        "return_token_ids": True,
        "skip_special_tokens": False,
        "stop_token_ids": sorted(tokens.stop_ids),
        "preserved_tokens": tokens_to_preserve(tokens),
    }
