"""Finds out which grammar language a server really enforces, by asking it for a few tokens in each.

No route says so. A server can refuse a language, or take it and ignore it, as vLLM does while its reasoning parser
waits for reasoning to end. So each probe demands a word that no model would write, with the features that real
grammars use, after a prompt that leaves the model inside its reasoning.
"""

import contextlib
import json
import logging
from collections.abc import Callable

import msgspec

from descant.config import flag
from descant.core.conversation import Sampling
from descant.core.tokens import Constraint, Dialect
from descant.engines.base import EngineRequest
from descant.engines.http.adapter import Adapter
from descant.engines.http.failures import Refusal, StalledError, UnavailableError
from descant.engines.http.quotes import without_quotes
from descant.errors import EngineError

logger = logging.getLogger("descant")

PROBE_WORD = "q7Zx"
_PROMPT = "Hello"
_PATIENCE_SECONDS = 30.0  # the server may be busy with others' requests


class _NoVerdictError(Exception):
    """The server did not show what it does with a grammar, as when it is too busy."""


async def find_dialect(adapter: Adapter, encode: Callable[[str], list[int]]) -> Dialect | None:
    """Return the language in which to send grammars, or None if the server enforces none. Doubts are logged."""
    expected = adapter.dialects.get(adapter.options.grammar_backend)
    if expected is None or expected == "json_schema":  # that is no grammar, and only binds a whole reply
        return expected

    prompt_ids = [*encode(_PROMPT), *adapter.tokens.reasoning_opener]
    problems = []
    for dialect in adapter.dialects_to_try():
        try:
            problem = await _try(adapter, dialect, prompt_ids)
        except _NoVerdictError as doubt:
            assumed = adapter.enforced_before or expected
            _warn_of_doubt(adapter, assumed, doubt)
            return assumed
        if problem is None:
            _report_found(adapter, dialect, expected)
            adapter.enforced_before = dialect
            return dialect
        problems.append(f"given a grammar for {_backend_of(adapter, dialect)}, {problem}")

    logger.warning(
        "the engine at %s enforces no grammar (%s). Forced calls, strict tools and structured answers are only "
        "checked afterwards, so some will fail. %s, and then restart Descant",
        *(adapter.client.url, "; ".join(problems), adapter.grammar_remedy),
    )
    return None


async def _try(adapter: Adapter, dialect: Dialect, prompt_ids: list[int]) -> str | None:
    """Return what the server did wrong with a grammar, or None if it enforced it."""
    stop_id = min(adapter.tokens.stop_ids, default=0)
    sampling = Sampling(max_tokens=len(PROBE_WORD), temperature=0)
    request = EngineRequest(prompt_ids, sampling, Constraint(dialect, _grammar(dialect, stop_id)))
    try:
        written = await _complete(adapter, request)
    except Refusal as refusal:
        words = without_quotes(refusal.message, "", adapter.client.key)
        if refusal.is_temporary:  # a plain 500 is not, and can be how an engine refuses a language
            raise _NoVerdictError(words) from None
        return f"it refused the request: {words}"
    except EngineError as error:
        if isinstance(error, UnavailableError) and not isinstance(error, StalledError):
            adapter.broke_on(dialect)
            raise
        raise _NoVerdictError(error) from None
    return None if written.startswith(PROBE_WORD) else "it wrote something else"


async def _complete(adapter: Adapter, request: EngineRequest) -> str:
    body = [msgspec.json.encode(adapter.body(request, len(PROBE_WORD)))]
    patience = min(_PATIENCE_SECONDS, adapter.options.start_timeout)
    reader = adapter.reader(adapter.tokens, request)
    ids: list[int] = []
    with contextlib.closing(await adapter.post(request, body, patience)) as transfer:
        while reader.ending is None:
            if batch := reader.feed(await transfer.read()):
                ids += batch.ids
    return adapter.tokens.decode(ids)


def _grammar(dialect: Dialect, stop_id: int) -> str:
    if dialect == "lark":
        return f'start: "{PROBE_WORD}" TEXT <[{stop_id}]>\nTEXT: /(?s:.*)/ & ~/(?s:.*)z(?s:.*)/\n'
    if dialect == "gbnf":
        return f'root ::= "{PROBE_WORD}" <[{stop_id}]>\n'
    rules = f'root ::= "{PROBE_WORD}" text Token({stop_id})\ntext ::= TagDispatch(excludes=("z"))\n'
    return json.dumps({"type": "structural_tag", "format": {"type": "grammar", "grammar": rules}})


def _report_found(adapter: Adapter, found: Dialect, expected: Dialect) -> None:
    url = adapter.client.url
    backend = _backend_of(adapter, found)
    asked = adapter.options.grammar_backend
    if asked and found != expected:
        logger.warning(
            "the engine at %s takes grammars for %s, not %s. Descant uses %s; leave out %s",
            *(url, backend, asked, backend, flag("grammar_backend")),
        )
    else:
        logger.info("the engine at %s enforces grammars with %s", url, backend)


def _warn_of_doubt(adapter: Adapter, assumed: Dialect, doubt: Exception) -> None:
    logger.warning(
        "could not check that the engine at %s enforces grammars (%s). Descant sends those of %s; "
        "if forced calls fail, name the engine's backend with %s",
        *(adapter.client.url, doubt, _backend_of(adapter, assumed), flag("grammar_backend")),
    )


def _backend_of(adapter: Adapter, dialect: Dialect) -> str:
    return next(backend for backend, its_dialect in adapter.dialects.items() if backend and its_dialect == dialect)
