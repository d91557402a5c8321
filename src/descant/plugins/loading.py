"""Loads the model that an engine serves, from the files that the engine has fetched."""

from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from msgspec.structs import asdict, replace

from descant.config import ModelOptions
from descant.errors import SetupError
from descant.model import Model
from descant.plugins.variables import from_variables

_SAMPLE = "The quick brown fox, 12345 times: def f(x): return {'a': [x]}"

_loaded: dict[str, Model] = {}


def load_model(source: str, engine_tokenizer: Any, engine_options: ModelOptions) -> Model:
    """Descant's own variables come before `engine_options`, which the engine's flags make."""
    chosen = {name: value for name, value in asdict(from_variables(ModelOptions)).items() if value is not None}
    options = replace(engine_options, **chosen)
    model = Model.load(source, **asdict(options))
    if engine_tokenizer is not None:
        _compare_vocabularies(model, engine_tokenizer)
    return model


def model_behind(tokenizer: Any) -> Model:
    """Find the model from its tokenizer, which is all that the engines give a parser. It is loaded once."""
    source = getattr(tokenizer, "name_or_path", None)
    if not source:
        raise SetupError("Descant's parser needs a Hugging Face tokenizer; start the engine with one")
    if source not in _loaded:
        _loaded[source] = load_model(fetched(source), tokenizer, ModelOptions())
    return _loaded[source]


def fetched(source: str, revision: str | None = None, file: str = "tokenizer.json") -> str:
    """Give the folder into which the engine has fetched a repository's `file`. Any other source stays as it is."""
    if Path(source).exists() or ":" in source:
        return source
    cached = try_to_load_from_cache(source, file, revision=revision)
    if isinstance(cached, str):
        return str(Path(cached).parent)
    if revision:
        raise SetupError(f"the hub's cache has no {file} for revision {revision} of {source}; serve it from a folder")
    return source


def _compare_vocabularies(model: Model, tokenizer: Any) -> None:
    """Tokenizers disagree on the space that SentencePiece puts first, so spaces do not count."""
    ids = tokenizer.encode(_SAMPLE, add_special_tokens=False)
    known = max(ids, default=0) < len(model.tokens.pieces)
    if not known or model.tokens.decode(ids).replace(" ", "") != _SAMPLE.replace(" ", ""):
        raise SetupError(
            f"the engine's tokenizer is not the one that Descant found for {model.name}; name it in DESCANT_TOKENIZER"
        )
