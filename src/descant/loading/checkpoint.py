"""Gathers all that Descant needs of a model apart from its weights.

The model's files supply everything, unless a tokenizer is named apart. That one then supplies the vocabulary and the
special tokens, and the chat template if the model has none. A family that publishes no template gets Descant's own.
"""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from descant.core.conversation import Sampling
from descant.errors import MissingExtraError, ModelError, SetupError
from descant.loading.families import find_template
from descant.loading.opening import open_model, open_tokenizer
from descant.loading.source import Source, Templates
from descant.loading.vocabulary import Vocabulary

logger = logging.getLogger("descant")

_PADDING = 0.05  # weights are often padded to a round number of tokens, but not by more than this share


@dataclass(frozen=True)
class Checkpoint:
    name: str
    vocabulary: Vocabulary
    template: str | None  # the one for requests with tools, from which the format is detected
    special_tokens: dict[str, str]  # bos_token, eos_token and so on, which templates read as variables
    stop_ids: frozenset[int]
    sampling: Sampling  # the defaults that the model's makers chose
    context_length: int | None
    response_template: Any = None  # transformers' description of the model's output, as it stands in the file
    template_without_tools: str | None = None  # only if the model has a second template for such requests
    template_family: str | None = None  # the family whose template Descant supplied, if the model has none
    has_vision: bool | None = None  # None where the files do not say, as a GGUF file does not


def load_checkpoint(source: str | Path, tokenizer: str | Path | None = None) -> Checkpoint:
    """Load a folder, a GGUF file, or a hub repository: `owner/name`, `owner/name:QUANT` or `owner/name:FILE`.

    `tokenizer` is any of those, or a vocabulary file, and supplies the vocabulary in place of the model's own.
    """
    try:
        model_files = open_model(source, needs_vocabulary=tokenizer is None)
        tokenizer_files = model_files
        if tokenizer is not None:
            tokenizer_files = open_tokenizer(tokenizer)
        return _read(_name_of(source), model_files, tokenizer_files)
    except MissingExtraError:
        raise
    except SetupError as error:
        if str(error).startswith(str(source)):
            raise ModelError(str(error)) from None
        raise ModelError(f"cannot load {source}: {error}") from None


def _name_of(source: str | Path) -> str:
    path = Path(source).expanduser()
    if path.exists():
        return path.resolve().name.removesuffix(".gguf")
    return str(source)


def _read(name: str, model: Source, tokenizer: Source) -> Checkpoint:
    vocabulary = tokenizer.read_vocabulary(model.tokenizer_config)
    special_tokens = model.read_special_tokens(vocabulary)
    stop_ids = model.read_stop_ids(vocabulary)
    templates = model.read_templates()
    if tokenizer is not model:
        _warn_of_other_size(name, model, vocabulary)
        special_tokens |= tokenizer.read_special_tokens(vocabulary)
        stop_ids |= tokenizer.read_stop_ids(vocabulary)
        if not any(templates):
            templates = tokenizer.read_templates()

    family = None
    if not any(templates):
        model_type = model.model_type or tokenizer.model_type
        shipped = find_template(model_type, tokenizer.read_tekken_version(), vocabulary.controls)
        if shipped:
            family = shipped.family
            templates = Templates(shipped.source)

    template_without_tools = None
    if templates.tool_use and templates.default != templates.tool_use:
        template_without_tools = templates.default
    return Checkpoint(
        name=name,
        vocabulary=vocabulary,
        template=templates.tool_use or templates.default,
        special_tokens=special_tokens,
        stop_ids=stop_ids,
        sampling=model.read_sampling(),
        context_length=model.context_length or tokenizer.context_length,
        response_template=model.response_template or tokenizer.response_template,
        template_without_tools=template_without_tools,
        template_family=family,
        has_vision=model.has_vision,
    )


def _warn_of_other_size(name: str, model: Source, vocabulary: Vocabulary) -> None:
    expected = model.vocabulary_size
    found = len(vocabulary.pieces)
    if expected and abs(found - expected) > _PADDING * expected:
        message = "%s has %d tokens, but the tokenizer that was given has %d; it is probably another model's"
        logger.warning(message, name, expected, found)
