"""Checks a server before it gets any request, so that a wrong set-up shows at the start.

    1. Ask it about itself. A version that is too old is a warning.
    2. Have it tokenize a sample. Another vocabulary is an error, since every reply would be garbage.
    3. Find out which grammars it really enforces (grammar_probe.py).

The same checks run again when a server comes back, because it may have been started in another way.
"""

import logging
import re
from collections.abc import Callable

from msgspec import Struct

from descant.config import flag
from descant.core.tokens import TokenTable
from descant.engines.base import EngineInfo
from descant.engines.http.adapter import Adapter, ServerFacts
from descant.engines.http.client import MissingRouteError
from descant.engines.http.failures import UnavailableError
from descant.engines.http.grammar_probe import find_dialect
from descant.errors import SetupError

logger = logging.getLogger("descant")

_SAMPLE = "The quick brown fox, 12345 times: naïve 你好 🦜\n\tdef f(x): return {'a': [x]}"
_RELEASE = re.compile(r"[a-z]?(\d+(?:\.\d+)*)")
# Who each kind of server says owns its models.
_KINDS = {"vllm": "vllm", "sglang": "sglang", "llamacpp": "llamacpp", "library": "ollama", "descant": "Descant"}


class _Owner(Struct):
    owned_by: str | None = None


class _Owners(Struct):
    data: list[_Owner] | None = None


async def connect(adapter: Adapter, tokens: TokenTable, encode: Callable[[str], list[int]]) -> None:
    """Make an adapter ready for requests.

    Raises UnavailableError while the server is away or loading, and SetupError if it is the wrong one.
    """
    adapter.tokens = tokens
    adapter.tokenize_here = encode
    facts = await _identify(adapter)
    if adapter.oldest_version:
        _check_version(adapter, facts.version)

    lengths = filter(None, (facts.context_length, adapter.options.context_length))
    context_length = min(lengths, default=None)
    dialect = await find_dialect(adapter, encode)
    adapter.info = EngineInfo(
        adapter.name,
        context_length,
        dialect,
        adapter.sampling,
        hidden_tokens=facts.hidden_tokens,
        cannot_see="" if facts.sees else adapter.image_remedy,
        reads_webp=adapter.reads_webp,
        gives_ids=adapter.gives_ids,
        routing=adapter.routing,
    )


async def recognise(adapter: Adapter) -> None:
    """Make sure that a server which was down is the same. One whose list of models fails may still generate."""
    try:
        await _identify(adapter)
    except UnavailableError:
        if adapter.adapters:  # only the list shows whether it still has them
            raise
        was_compared = await _compare_vocabularies(adapter)
        if not was_compared:
            raise


def release_of(version: str | None) -> tuple[int, ...]:
    """Read the numbers of a version such as 0.32.0+cpu or b9222-1a2b3c. A build from source may have none but zeros."""
    found = _RELEASE.match(version or "")
    numbers = tuple(map(int, found[1].split("."))) if found else ()
    return numbers if any(numbers) else ()


async def _identify(adapter: Adapter) -> ServerFacts:
    """Make the checks without which a reply could be garbage."""
    await _check_kind(adapter)
    facts = await adapter.describe()
    await _compare_vocabularies(adapter)
    return facts


async def _check_kind(adapter: Adapter) -> None:
    """Say what seems to be there, if it is not the engine that the operator named."""
    if adapter.name not in _KINDS.values():
        return
    try:
        listed = await adapter.client.ask_if_offered("/v1/models", _Owners)
    except UnavailableError:
        return  # `describe` shows whether the server is away
    owners = [card.owned_by for card in (listed or _Owners()).data or ()]
    found = next((_KINDS[owner] for owner in owners if owner in _KINDS), adapter.name)
    if found != adapter.name:
        raise SetupError(
            f"the server at {adapter.client.url} seems to be {found}, not {adapter.name}; " + _remedy(found)
        )


def _remedy(kind: str) -> str:
    if kind == "Descant":
        return f"{flag('engine_urls')} takes the engine's own address"
    return f"use {flag('engine')} {kind}"


def _check_version(adapter: Adapter, version: str | None) -> None:
    url = adapter.client.url
    oldest = adapter.oldest_version
    release = release_of(version)
    if not release:
        logger.warning("the engine at %s does not say its version; make sure that it is %s or later", url, oldest)
    elif release < release_of(oldest):
        logger.warning(
            "the engine at %s is version %s, and requests may fail on it; upgrade it to %s or later",
            *(url, version, oldest),
        )


async def _compare_vocabularies(adapter: Adapter) -> bool:
    """Return False if the server cannot tokenize. Only ids are sent, so the same pieces cut differently do no harm."""
    table = adapter.tokens
    stop_spellings = [spelling for spelling, token in table.controls.items() if token in table.stop_ids]
    text = _SAMPLE + "".join(stop_spellings)
    try:
        theirs = await adapter.tokenize(text)
    except MissingRouteError:
        return False
    if theirs is None:
        return False
    ours = adapter.tokenize_here(text)
    if _meaning(theirs, table) != _meaning(ours, table):
        raise SetupError(
            f"the engine at {adapter.client.url} does not use the vocabulary of {adapter.model}: a sample text is "
            f"{len(theirs)} tokens there, starting {theirs[:5]}, and {len(ours)} here, starting {ours[:5]}. "
            "Give Descant the model that the engine serves"
        )
    return True


def _meaning(ids: list[int], table: TokenTable) -> tuple[str, list[int]] | None:
    """Reduce ids to their text and stop tokens. Tokenizers disagree on the space that SentencePiece puts first."""
    if not all(0 <= token < len(table.pieces) for token in ids):
        return None
    text = table.decode(ids).replace(" ", "")
    stops = [token for token in ids if token in table.stop_ids]
    return text, stops
