"""What the files of a model can say, whether they are a folder of JSON files or one GGUF file."""

from typing import Any, NamedTuple, Protocol

import msgspec

from descant.core.conversation import JsonObject, Sampling
from descant.errors import ModelError
from descant.loading.vocabulary import Vocabulary


class Templates(NamedTuple):
    """A model's chat templates, under transformers' names. Most models have only the default."""

    default: str | None = None
    tool_use: str | None = None


class Source(Protocol):
    """Each part is read when it is asked for, so a vocabulary that another source replaces need not be readable."""

    tokenizer_config: JsonObject
    model_type: str | None
    vocabulary_size: int | None  # as the weights have it, which may be padded
    context_length: int | None
    response_template: Any
    has_vision: bool | None

    def read_vocabulary(self, model_tokenizer_config: JsonObject) -> Vocabulary:
        """Build the vocabulary. `model_tokenizer_config` serves where this source has no tokenizer_config.json."""

    def read_special_tokens(self, vocabulary: Vocabulary) -> dict[str, str]: ...

    def read_stop_ids(self, vocabulary: Vocabulary) -> frozenset[int]: ...

    def read_templates(self) -> Templates: ...

    def read_sampling(self) -> Sampling: ...

    def read_tekken_version(self) -> str | None: ...


def as_sampling(values: JsonObject, origin: str) -> Sampling:
    """Check the types of sampling defaults. An error names `origin`."""
    try:
        return msgspec.convert(values, Sampling, strict=False)
    except msgspec.ValidationError as error:
        raise ModelError(f"{origin}: {error}") from None


def as_templates(value: Any) -> Templates:
    """Read a `chat_template` setting: one template, a list of named ones, or a mapping from name to template."""
    named = _by_name(value)
    templates = Templates(named.get("default") or None, named.get("tool_use") or None)
    if not all(isinstance(template, str | None) for template in templates):
        raise ModelError("chat_template: expected a string or a list of named templates")
    if not any(templates) and any(named.values()):
        raise ModelError(f"chat_template: none of {sorted(named)} is named 'tool_use' or 'default'")
    return templates


def as_object(value: Any) -> JsonObject:
    """Return a setting that should be an object, or an empty one if it is anything else."""
    if isinstance(value, dict):
        return value
    return {}


def _by_name(value: Any) -> JsonObject:
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return {str(entry.get("name")): entry.get("template") for entry in map(as_object, value)}
    return {"default": value}
