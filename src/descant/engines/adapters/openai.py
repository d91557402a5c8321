"""Any server with OpenAI's `POST /v1/completions`. What more it can do is found by trying, at the start."""

import contextlib
import logging
import re
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Struct

from descant.core.conversation import JsonObject, Routing
from descant.core.tokens import Dialect, TokenTable
from descant.engines.adapters.model_list import ListsModels
from descant.engines.adapters.sampling import neutral_sampling, portable_seed
from descant.engines.adapters.text_prompt import TextPrompts, ids_of_text, tokens_to_preserve
from descant.engines.base import Ending, EngineRequest
from descant.engines.http.adapter import ServerFacts
from descant.engines.http.failures import ChangedError, Refusal, UnavailableError
from descant.engines.http.reader import Reader
from descant.errors import SetupError

logger = logging.getLogger("descant")

_SAMPLE = "The quick brown fox, 12345 times: naïve 你好 🦜\n\tdef f(x): return {'a': [x]}"
_STANDARD = ("temperature", "top_p", "presence_penalty", "frequency_penalty")
_PROBE_SECONDS = 60.0
_MARKER = re.compile("think|reason|tool|call|function", re.IGNORECASE)
_MOST_MARKERS_TRIED = 12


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


class OpenAi(ListsModels):
    name = "openai"
    oldest_version = ""
    path = "/v1/completions"
    reader = OpenAiReader
    starts_quickly = True
    dialects: ClassVar[dict[str | None, Dialect]] = {}
    image_remedy = "/v1/completions takes no images; use the adapter for this kind of engine"
    sampling = frozenset({"max_tokens", "seed", "logit_bias", *_STANDARD})

    async def describe(self) -> ServerFacts:
        context_length = await self.find_model(names_are_aliases=False)
        self._described_card = self.base_card
        self.loads_adapters = self.is_sglang or await self.has_route_to_load_adapters()
        self._text_prompts = TextPrompts(self.tokens)
        if await self._try({"prompt": _SAMPLE}) is None:
            raise SetupError(f"the server at {self.client.url} refuses a plain request to {self.path}")
        self._extensions = await self._find_extensions()
        answer = await self._complete(_SAMPLE)
        if answer is None:
            raise UnavailableError("the engine refused a request that it had just accepted")
        self._takes_top_p_of_1 = await self._complete(_SAMPLE, top_p=1.0) is not None  # TGI does not

        ids = self.tokenize_here(_SAMPLE)
        self._adds_a_token = self._tokens_added(answer, ids) == 1
        self.gives_ids = any(choice.token_ids for choice in answer.choices or ())
        by_ids = await self._complete(ids)
        self._takes_ids = by_ids is not None and _counted(by_ids) in (None, len(ids))
        hidden, is_sure = (frozenset[int](), True) if self.gives_ids else await self._find_hidden()
        self._report(is_sure)
        return ServerFacts(context_length, None, hidden)

    async def ping(self) -> None:
        await super().ping()
        if self.base_card != self._described_card:
            raise ChangedError

    async def tokenize(self, text: str) -> None:
        return None

    def body(self, request: EngineRequest, max_tokens: int) -> JsonObject:
        sampling = request.sampling
        prompt: Sequence[int] | str = request.prompt_ids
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
        if body["top_p"] == 1 and not self._takes_top_p_of_1:
            del body["top_p"]
        if sampling.seed is not None:
            body["seed"] = portable_seed(sampling.seed)
        if sampling.logit_bias:
            body["logit_bias"] = sampling.logit_bias
        return body | self._extensions

    async def _find_extensions(self) -> JsonObject:
        """Give each extension that the server accepts, since some refuse a field that they do not know."""
        accepted: JsonObject = {}
        for name, value in _extensions(self.tokens).items():
            if await self._try({"prompt": _SAMPLE, **accepted, name: value}) is not None:
                accepted[name] = value
        return accepted

    async def _complete(self, prompt: str | list[int], **fields: object) -> _Event | None:
        return await self._try({"prompt": prompt, **self._extensions, **fields})

    async def _try(self, fields: JsonObject) -> _Event | None:
        """Ask for one token, or give None if the server refuses the request."""
        body = {"model": self.name_for(Routing()), "max_tokens": 1, "temperature": 0}
        encoded = msgspec.json.encode(body | fields)
        with contextlib.closing(await self.client.send(self.path, [encoded], _PROBE_SECONDS)) as transfer:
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

    async def _find_hidden(self) -> tuple[frozenset[int], bool]:
        """Give the control tokens that the server keeps out of its text, and whether every try gave a result.

        Servers hide all special tokens or none. mlx-lm also takes out reasoning and calls, with their markers.
        """
        specials = self.tokens.special_ids - self.tokens.stop_ids
        shown_first = [self.tokens.controls[spelling] for spelling in tokens_to_preserve(self.tokens)]
        one_special = [token for token in [*shown_first, *sorted(specials)] if token in specials][:1]
        tried = dict.fromkeys([*one_special, *_likely_markers(self.tokens)])
        shown = {token: await self._shows(token) for token in tried}
        hidden = frozenset(token for token in shown if shown[token] is False)
        if hidden.intersection(one_special):
            hidden |= specials
        return hidden, None not in shown.values()

    async def _shows(self, token: int) -> bool | None:
        """Force a token, and see whether it comes back. None if the server does not let one be forced."""
        answer = await self._complete(_SAMPLE, logit_bias={token: 100})
        if answer is None:
            return None
        text = "".join(choice.text or "" for choice in answer.choices or ())
        if self.tokens.decode([token]) in text:
            return True
        return None if text else False

    def _report(self, knows_what_it_hides: bool) -> None:
        prompts = "takes token ids" if self._takes_ids else "takes only text, so earlier turns are not token-exact"
        replies = (
            "gives token ids" if self.gives_ids else "gives only text, so a marker's spelling counts as the marker"
        )
        logger.info(
            "the engine at %s %s. It %s. It gets no grammars, so forced calls and schemas are only checked afterwards",
            *(self.client.url, prompts, replies),
        )
        if not knows_what_it_hides:
            logger.warning(
                "could not find out whether the engine at %s returns control tokens. If it hides them, some models' "
                "calls and reasoning will read as text: run `descant check` on this server",
                self.client.url,
            )


def _counted(answer: _Event) -> int | None:
    return (answer.usage or _Usage()).prompt_tokens


def _likely_markers(tokens: TokenTable) -> list[int]:
    """Choose the control tokens that open reasoning, and those whose spelling speaks of reasoning or calls."""
    openers = [token for token in tokens.reasoning_opener if token in tokens.controls.values()]
    named = sorted(token for spelling, token in tokens.controls.items() if _MARKER.search(spelling))
    markers = [token for token in dict.fromkeys(openers + named) if token not in tokens.stop_ids]
    return markers[:_MOST_MARKERS_TRIED]


def _extensions(tokens: TokenTable) -> JsonObject:
    """Ask, in the words of each server that has some, for ids and for control tokens."""
    return {
        "return_token_ids": True,
        "skip_special_tokens": False,
        "stop_token_ids": sorted(tokens.stop_ids),
        "preserved_tokens": tokens_to_preserve(tokens),
    }
