"""Reads a model's settings from the JSON files that transformers, or Mistral's own tools, keep beside its weights."""

from typing import Any

from descant.core.conversation import JsonObject, Sampling
from descant.core.files import read_json, read_text
from descant.errors import ModelError
from descant.loading.hub import Place
from descant.loading.source import Templates, as_object, as_sampling, as_templates
from descant.loading.tekken import read_version
from descant.loading.vocabulary import Vocabulary
from descant.loading.vocabulary_files import TEKKEN, read_vocabulary_file

_TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
SETTINGS_FILES = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    _TOOL_TEMPLATE,
    "config.json",
    "params.json",
    "generation_config.json",
)
_SAMPLING_KEYS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
)
# Chat models' configs often leave these out, but a model may still write one, and llama.cpp then stops.
_ENDS_OF_TEXT = ("<|endoftext|>", "<|end_of_text|>")
_CONTEXT_KEYS = ("max_position_embeddings", "max_sequence_length", "seq_length", "n_positions", "max_seq_len")
_NO_LIMIT = 10**9  # transformers writes 1e30 for a tokenizer without a limit


class Folder:
    """The `Source` for a folder or a hub repository. `vocabulary_file` is the name of one of its files."""

    def __init__(self, place: Place, vocabulary_file: str | None) -> None:
        self._place = place
        self._vocabulary_file = vocabulary_file
        self._named_in_vocabulary: dict[str, str] = {}
        self._path = place.fetch([*SETTINGS_FILES, *filter(None, [vocabulary_file])])

        self.tokenizer_config = self._read("special_tokens_map.json") | self._read("tokenizer_config.json")
        self._generation_config = self._read("generation_config.json")
        whole_config = self._read("config.json") or self._read("params.json")
        self._config = whole_config | as_object(whole_config.get("text_config"))

        self.model_type: str | None = whole_config.get("model_type")
        self.vocabulary_size = _first_size([self._config.get("vocab_size")])
        self.context_length = _context_length(self._config, self.tokenizer_config)
        self.response_template: Any = self.tokenizer_config.get("response_template")
        self.has_vision = _has_vision(whole_config)

    def read_vocabulary(self, model_tokenizer_config: JsonObject) -> Vocabulary:
        assert self._vocabulary_file
        config = self.tokenizer_config or model_tokenizer_config
        file = read_vocabulary_file(self._path / self._vocabulary_file, config, self._read("added_tokens.json"))
        self._named_in_vocabulary = file.special_tokens
        return file.vocabulary

    def read_special_tokens(self, vocabulary: Vocabulary) -> dict[str, str]:
        config = self.tokenizer_config
        named = {key: value for key, value in config.items() if key.endswith("_token")}
        named |= as_object(config.get("extra_special_tokens"))
        named |= as_object(config.get("model_specific_special_tokens"))
        spellings = dict(self._named_in_vocabulary)
        for key, value in named.items():
            if isinstance(value, dict):
                value = value.get("content")
            if isinstance(value, str):
                spellings[key] = value
        return spellings

    def read_stop_ids(self, vocabulary: Vocabulary) -> frozenset[int]:
        controls = vocabulary.controls
        ids = {controls[end] for end in _ENDS_OF_TEXT if end in controls}
        end = self.read_special_tokens(vocabulary).get("eos_token", "")
        if end in controls:
            ids.add(controls[end])
        elif end and end.encode() in vocabulary.pieces:
            ids.add(vocabulary.pieces.index(end.encode()))
        ids.update(_end_ids(self._generation_config, "generation_config.json"))
        ids.update(_end_ids(self._config, "config.json"))
        # An id outside the vocabulary, such as -1, is how some configs say "none".
        return frozenset(token for token in ids if 0 <= token < len(vocabulary.pieces))

    def read_templates(self) -> Templates:
        """Read the templates. As in transformers, Jinja files take the place of those in JSON."""
        from_files = Templates(self._read_jinja("chat_template.jinja"), self._read_jinja(_TOOL_TEMPLATE))
        if any(from_files):
            return from_files
        setting = self.tokenizer_config.get("chat_template") or self._read("chat_template.json").get("chat_template")
        return as_templates(setting)

    def read_sampling(self) -> Sampling:
        values = {key: self._generation_config.get(key) for key in _SAMPLING_KEYS}
        return as_sampling(values, "generation_config.json")

    def read_tekken_version(self) -> str | None:
        """Read the version of tekken.json, even where the vocabulary came from a tokenizer.json beside it."""
        for name in (self._vocabulary_file, TEKKEN):
            if name and name != "tokenizer.json" and name.endswith(".json") and name in self._place.files:
                return read_version(self._place.fetch([name]) / name)
        return None

    def _read(self, name: str) -> JsonObject:
        path = self._path / name
        if not path.exists():
            return {}
        value = read_json(path)
        if not isinstance(value, dict):
            raise ModelError(f"{name}: expected a JSON object")
        return value

    def _read_jinja(self, name: str) -> str | None:
        path = self._path / name
        if path.is_file():
            return read_text(path)
        return None


def _has_vision(config: JsonObject) -> bool | None:
    """Many text-only models share a template with a sister that sees, so only the architecture can tell."""
    if "hidden_size" not in config and "text_config" not in config and "architectures" not in config:
        return None
    return any(word in key for key in config for word in ("vision", "visual", "image", "img"))


def _end_ids(config: JsonObject, file: str) -> list[int]:
    value = config.get("eos_token_id")
    if value is None:
        return []
    if isinstance(value, int):
        return [value]
    if isinstance(value, list) and all(isinstance(token, int) for token in value):
        return value
    raise ModelError(f"{file}: eos_token_id: expected an id or a list of ids")


def _context_length(config: JsonObject, tokenizer_config: JsonObject) -> int | None:
    stated = [config.get(key) for key in _CONTEXT_KEYS]
    length = _first_size([*stated, tokenizer_config.get("model_max_length")])
    if length is None:
        return None
    # YaRN is switched on by adding a factor to a config whose stated length stays the original one.
    rope = as_object(config.get("rope_scaling") or config.get("rope_parameters"))
    kind = rope.get("rope_type", rope.get("type"))
    factor = rope.get("factor")
    original = rope.get("original_max_position_embeddings", length)
    if kind == "yarn" and isinstance(factor, int | float) and isinstance(original, int):
        return max(length, int(original * factor))
    return length


def _first_size(values: list[Any]) -> int | None:
    for value in values:
        if isinstance(value, int) and 0 < value < _NO_LIMIT:
            return value
    return None
