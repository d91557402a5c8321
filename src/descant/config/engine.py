"""What an operator can say about an engine."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, TypeAlias, get_args

from msgspec import Struct

from descant.config.option import Option, check_types
from descant.errors import SetupError

EngineKind: TypeAlias = Literal["embedded", "vllm", "sglang", "llamacpp", "ollama", "openai", "replay"]
GrammarBackend: TypeAlias = Literal["xgrammar", "llguidance", "gbnf", "none"]
BatchSize: TypeAlias = int | Sequence[int] | Literal["all"]

# Where Descant sizes the context itself. A model's trained length can need more memory than its weights.
DEFAULT_CONTEXT_LIMIT = 32768

_POSITIVE = ("context_length", "threads", "parallel", "start_timeout", "first_token_timeout", "token_timeout")
_LARGEST_BATCH = 1 << 20


def read_batch_size(text: str) -> BatchSize:
    """Read a batch size as it is typed: 4, 1-8 or all."""
    if text == "all":
        return "all"
    low, _, high = text.partition("-")
    high = high or low
    if not (low.isdecimal() and high.isdecimal() and 0 < int(low) <= int(high) <= _LARGEST_BATCH):
        raise SetupError(f"--batch-size: expected a positive number, a range such as 1-8, or all; got {text!r}")
    return range(int(low), int(high) + 1)


class EngineOptions(Struct, frozen=True, kw_only=True):
    """None leaves a choice to the engine. Times are in seconds."""

    api_key: Annotated[str | None, Option("Engine", "The engine's own key.", "KEY", flag="--engine-api-key")] = None
    grammar_backend: Annotated[
        GrammarBackend | None,
        Option("Engine", "What enforces grammars in the engine.", "NAME", default_text="found at the start"),
    ] = None
    engine_model: Annotated[str | None, Option("Engine", "The model's name on the engine.", "NAME")] = None
    context_length: Annotated[
        int | None,
        Option("Engine", "The most tokens for a prompt and its reply.", least=1, default_text="the engine's"),
    ] = None
    start_timeout: Annotated[float, Option("Engine", "How long to wait for the engine to come up.", "SECONDS")] = 120.0
    first_token_timeout: Annotated[
        float, Option("Engine", "How long to wait for a reply's first token, the engine's queue included.", "SECONDS")
    ] = 600.0
    token_timeout: Annotated[float, Option("Engine", "How long to wait for each later token.", "SECONDS")] = 120.0

    threads: Annotated[
        int | None, Option("Embedded and replay engines", "How many CPU threads to use.", least=1, default_text="all")
    ] = None
    parallel: Annotated[
        int, Option("Embedded and replay engines", "How many replies to generate at once.", least=1)
    ] = 4
    gpu_layers: Annotated[int | None, Option("Embedded and replay engines", "How many layers to put on a GPU.")] = None
    projector: Annotated[
        str | Path | None,
        Option(
            "Embedded and replay engines",
            "The GGUF file with which a vision model reads images.",
            "FILE",
            typed_as=Path | None,
        ),
    ] = None
    script: Annotated[
        str | Path | None,
        Option("Embedded and replay engines", "A JSON list of the turns to replay.", "FILE", typed_as=Path | None),
    ] = None
    batch_size: Annotated[
        BatchSize,
        Option(
            "Embedded and replay engines",
            "How many replayed tokens arrive together: a number, a range such as 1-8, or all.",
            "SIZE",
            typed_as=str,
            read=read_batch_size,
        ),
    ] = 1

    def __post_init__(self) -> None:
        if self.grammar_backend not in (None, *get_args(GrammarBackend)):
            expected = ", ".join(get_args(GrammarBackend))
            raise SetupError(f"grammar_backend: expected one of {expected}; got {self.grammar_backend!r}")
        check_types(self, unchecked=("projector", "script", "batch_size"))  # their engine checks those
        for name in _POSITIVE:
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise SetupError(f"{name}: expected a positive number, got {value}")
        if self.api_key and not (self.api_key.isascii() and self.api_key.isprintable()):
            raise SetupError("api_key: the engine's key holds a line break or a character that is not ASCII")

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in self.__struct_fields__ if name != "api_key")
        return f"EngineOptions({', '.join(shown)})"
