"""Descant's engine protocol, on the client through which vLLM's own routes reach the engine."""

import asyncio
import logging
import math
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from itertools import count
from typing import Any, Literal

from vllm import envs
from vllm.entrypoints.serve.exception_handling.error_response import create_error_response
from vllm.exceptions import VLLMError
from vllm.lora.request import LoRARequest
from vllm.renderers.chat_utils import AsyncMultiModalItemTracker
from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

from descant.core.tokens import Dialect, TokenTable
from descant.engines import Batch, Ending, EngineInfo, EngineRequest, Logprob, Sampling
from descant.engines.adapters.sampling import neutral_sampling, portable_seed
from descant.engines.http.reader import IMPOSSIBLE
from descant.engines.http.remote import REFUSAL_SECONDS
from descant.errors import ContextOverflowError, DescantError, EngineError, RequestError

logger = logging.getLogger("descant")

_DIALECTS: dict[str, Dialect] = {"auto": "structural_tag", "xgrammar": "structural_tag", "guidance": "lark"}
_GRAMMAR_FIELDS = {"structural_tag": "structural_tag", "lark": "grammar"}
_REASONS: dict[str, Literal["stop", "length"]] = {"stop": "stop", "length": "length", "repetition": "length"}


class InProcessEngine:
    """`models` is vLLM's list of names and adapters. `token_limit` is its operator's limit on every reply, if any."""

    _tokens: TokenTable

    def __init__(self, client: Any, models: Any, token_limit: int | None) -> None:
        self._client = client
        self._models = models
        self._token_limit = token_limit
        self._numbers = count()
        self._open = False

    @property
    def ready(self) -> bool:
        return self._open and not self._client.errored

    async def start(self, tokens: TokenTable, encode: Callable[[str], list[int]]) -> EngineInfo:
        config = self._client.model_config
        self._tokens = tokens
        self._open = True
        return EngineInfo(
            "vllm",
            config.max_model_len,
            self._dialect(),
            frozenset(Sampling.__struct_fields__),
            cannot_see="" if config.is_multimodal_model else "vLLM serves this model without images",
            routing=frozenset({"priority", "cache_salt"}),
        )

    async def generate(self, request: EngineRequest) -> AsyncGenerator[Batch, None]:
        try:
            async with aclosing(await self._submit(request)) as outputs:
                first = asyncio.ensure_future(anext(outputs))
                try:
                    # vLLM checks a request only as it starts on it. A refusal that comes soon is still an HTTP status.
                    await asyncio.wait([first], timeout=REFUSAL_SECONDS)
                    if first.done():
                        first.result()
                    yield Batch([])
                    output = await first
                finally:
                    first.cancel()
                    await asyncio.gather(first, return_exceptions=True)

                batch = self._batch(output, request)
                batch.cached_tokens = output.num_cached_tokens or 0
                if request.images:
                    batch.prompt_tokens = len(output.prompt_token_ids)
                yield batch
                async for output in outputs:
                    yield self._batch(output, request)
        except DescantError:
            raise
        except (VLLMError, ValueError) as error:
            raise _explained(error) from None

    async def close(self) -> None:
        self._open = False

    def _dialect(self) -> Dialect | None:
        backend = self._client.vllm_config.structured_outputs_config.backend
        if backend in _DIALECTS and self._client.renderer.tokenizer is not None:
            return _DIALECTS[backend]
        logger.warning(
            "vLLM enforces none of Descant's grammars. Forced calls, strict tools and structured answers are only "
            "checked afterwards, so some will fail. Start vLLM with a tokenizer, and the xgrammar or guidance backend"
        )
        return None

    async def _submit(self, request: EngineRequest) -> AsyncGenerator[Any, None]:
        routing = request.routing
        adapter = await self._adapter(routing.model)
        prompt = await self._prompt(request)
        outputs: AsyncGenerator[Any, None] = self._client.generate(
            prompt,
            self._sampling(request, len(prompt["prompt_token_ids"])),
            f"{routing.request_id}-{next(self._numbers)}",  # choices and second tries share the request's id
            lora_request=adapter,
            trace_headers={"traceparent": routing.traceparent} if routing.traceparent else None,
            priority=routing.priority or 0,
            reasoning_ended=True,  # Descant's grammars cover the reasoning, so no parser of vLLM's may hold them back
        )
        return outputs

    async def _adapter(self, name: str) -> Any:
        """Where there can be adapters, an unknown name is refused: the base model must not answer for a missing one."""
        if name in self._models.lora_requests:
            return self._models.lora_requests[name]
        if not name or self._models.is_base_model(name) or self._client.vllm_config.lora_config is None:
            return None
        if envs.VLLM_ALLOW_RUNTIME_LORA_UPDATING:
            resolved = await self._models.resolve_lora(name)
            if isinstance(resolved, LoRARequest):
                return resolved
        if envs.VLLM_SKIP_MODEL_NAME_VALIDATION:
            return None
        problem = "vLLM has no model or adapter of this name; /v1/models lists those that it has"
        raise RequestError(problem, param="model", code="model_not_found", status=404)

    async def _prompt(self, request: EngineRequest) -> Any:
        prompt: dict[str, Any] = {"prompt_token_ids": request.prompt_ids}
        if request.routing.cache_salt:
            prompt["cache_salt"] = request.routing.cache_salt
        if request.images:
            tracker = AsyncMultiModalItemTracker(self._client.model_config)
            parser = tracker.create_parser()
            for image in request.images:
                parser.parse_image(image.url, None)
            prompt["multi_modal_data"], _ = await tracker.resolve_items()
        (rendered,) = await self._client.renderer.render_cmpl_async([prompt])
        return rendered

    def _sampling(self, request: EngineRequest, prompt_tokens: int) -> Any:
        context_length = self._client.model_config.max_model_len
        if prompt_tokens >= context_length:  # only now are its images counted
            raise ContextOverflowError(prompt_tokens, context_length)
        sampling = request.sampling
        limits = (sampling.max_tokens, self._token_limit, context_length - prompt_tokens)
        grammar = None
        if constraint := request.constraint:
            grammar = StructuredOutputsParams(**{_GRAMMAR_FIELDS[constraint.dialect]: constraint.source})
        return SamplingParams.from_optional(
            **neutral_sampling(sampling, top_k_off=0),
            max_tokens=min(filter(None, limits)),
            seed=None if sampling.seed is None else portable_seed(sampling.seed),
            logit_bias=sampling.logit_bias or None,
            logprobs=sampling.logprobs,
            stop_token_ids=sorted(self._tokens.stop_ids),
            structured_outputs=grammar,
            output_kind=RequestOutputKind.DELTA,
            detokenize=False,
            skip_clone=True,
        )

    def _batch(self, output: Any, request: EngineRequest) -> Batch:
        completion = output.outputs[0]
        batch = Batch(list(completion.token_ids))
        if completion.logprobs:
            rows = zip(batch.ids, completion.logprobs, strict=True)
            batch.logprobs = tuple(self._logprob(token, row, request.sampling.logprobs) for token, row in rows)
        if completion.finish_reason is not None:
            if completion.finish_reason not in _REASONS:
                raise EngineError("the engine aborted the request")
            batch.ending = Ending(_REASONS[completion.finish_reason], output.num_cached_tokens or 0)
        return batch

    def _logprob(self, token: int, row: Mapping[int, Any], alternatives: int | None) -> Logprob:
        """A row has the likeliest tokens, and the sampled one whether or not it is among them."""
        entries = {each: Logprob(self._piece(each), _finite(entry.logprob)) for each, entry in row.items()}
        ranked = sorted(entries.values(), key=lambda entry: -entry.logprob)
        return Logprob(entries[token].token, entries[token].logprob, tuple(ranked[:alternatives]))

    def _piece(self, token: int) -> bytes:
        """The rows that pad a model's output layer stand for nothing."""
        pieces = self._tokens.pieces
        return pieces[token] if token < len(pieces) else b""


def _finite(logprob: float) -> float:
    return IMPOSSIBLE if math.isnan(logprob) else max(logprob, IMPOSSIBLE)


def _explained(error: Exception) -> DescantError:
    """Keep the status and the words with which vLLM's own routes would answer."""
    report = create_error_response(error).error
    if report.code < 500:
        return RequestError(f"the engine refused the request: {report.message}", param=report.param, status=report.code)
    failure = EngineError(f"the engine failed the request: {report.message or type(error).__name__}")
    if report.code == 503:  # it is full or paused, and a load balancer should try another
        failure.status = 503
    return failure
