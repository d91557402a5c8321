"""The engines that Descant stands in front of. Each is imported only when it is opened."""

from collections.abc import Sequence
from importlib import import_module
from typing import get_args

from descant.config import flag
from descant.config.engine import EngineKind, EngineOptions, GrammarBackend
from descant.core.content import PromptImage
from descant.core.conversation import Routing, Sampling
from descant.core.events import Logprob
from descant.core.tokens import Constraint
from descant.engines.base import Batch, Ending, Engine, EngineInfo, EngineRequest
from descant.engines.replay import ReplayEngine, load_script
from descant.errors import SetupError

__all__ = [
    "Batch",
    "Constraint",
    "Ending",
    "Engine",
    "EngineInfo",
    "EngineKind",
    "EngineOptions",
    "EngineRequest",
    "GrammarBackend",
    "Logprob",
    "PromptImage",
    "ReplayEngine",
    "Routing",
    "Sampling",
    "open_engine",
]

_ADAPTERS = {"vllm": "Vllm", "sglang": "Sglang", "llamacpp": "LlamaCpp", "ollama": "Ollama", "openai": "OpenAi"}
_DEFAULTS = EngineOptions()


def open_engine(kind: str, *, model: str, urls: Sequence[str] = (), options: EngineOptions = _DEFAULTS) -> Engine:
    """Make an engine that is ready to be started. For `embedded` this downloads and converts weights, so it blocks."""
    if kind not in get_args(EngineKind):
        raise SetupError(f"unknown engine {kind!r}; expected one of {', '.join(get_args(EngineKind))}")
    if options.script is not None and kind != "replay":
        raise SetupError(f"{flag('script')} is for {flag('engine')} replay, not {kind}")
    if options.projector is not None and kind != "embedded":
        raise SetupError(f"{flag('projector')} is for the embedded engine; {kind} is told of the projector itself")
    if kind in _ADAPTERS:
        return _open_remote(kind, model, urls, options)
    if urls:
        remedy = f"say what runs there: {flag('engine')} {'|'.join(_ADAPTERS)}"
        raise SetupError(f"the {kind} engine takes no {flag('engine_urls')}; {remedy}")
    if kind == "embedded":
        from descant.engines.embedded.engine import EmbeddedEngine

        return EmbeddedEngine(model, options)
    if options.script is None:
        raise SetupError(f"the replay engine needs {flag('script')} FILE")
    script = load_script(options.script)
    return ReplayEngine(script, batch_size=options.batch_size, context_length=options.context_length)


def _open_remote(kind: str, model: str, urls: Sequence[str], options: EngineOptions) -> Engine:
    from descant.engines.http.client import Client
    from descant.engines.http.remote import RemoteEngine

    if not urls:
        raise SetupError(f"the {kind} engine needs {flag('engine_urls')}, the root URL of its server")
    module = import_module(f"descant.engines.adapters.{kind}")
    make_adapter = getattr(module, _ADAPTERS[kind])
    adapters = [make_adapter(Client(url, options.api_key), model, options) for url in urls]
    return RemoteEngine(adapters, options)
