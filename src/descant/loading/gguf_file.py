"""Reads a model's settings from the metadata of a GGUF file."""

from typing import Any

from descant.core.conversation import JsonObject, Sampling
from descant.loading.gguf_metadata import Metadata
from descant.loading.gguf_vocabulary import read_vocabulary
from descant.loading.source import Templates, as_sampling, as_templates
from descant.loading.vocabulary import Vocabulary

# Each name in a GGUF file, and Descant's.
_SAMPLING_NAMES = {
    "temp": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "min_p": "min_p",
    "penalty_repeat": "repetition_penalty",
}
_TOKEN_NAMES = {"bos": "bos", "eos": "eos", "unknown": "unk", "padding": "pad", "seperator": "sep", "mask": "mask"}

# A GGUF file has no list of end tokens, so llama.cpp knows them by their spelling.
_ENDS = (
    *("<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>", "</s>", "<eos>", "[EOS]"),
    *("<|im_end|>", "<|ifm|im_end|>", "<|eot_id|>", "<|eot|>", "[EOT]", "<end_of_turn>", "<turn|>", "<|end|>", "[e~["),
    *("<|return|>", "<|flush|>", "<|eom_id|>", "<|call|>", "<|calls|>", "<|tool_response>"),
)
# Where one of these exists, a turn is a series of messages, and <|end|> only ends one of them.
_ENDS_AFTER_CALLS = ("<|call|>", "<|calls|>")


class GgufFile:
    """The `Source` for a GGUF file."""

    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self.tokenizer_config: JsonObject = {}
        self.response_template: Any = None
        self.has_vision: bool | None = None  # the projector is a file of its own
        self.model_type: str | None = None  # llama.cpp has its own names, and one may stand for several types
        self.vocabulary_size: int | None = None
        self.context_length: int | None = None

        tokens = metadata.get("tokenizer.ggml.tokens")
        if isinstance(tokens, list):
            self.vocabulary_size = len(tokens)
        architecture = metadata.get("general.architecture")
        length = metadata.get(f"{architecture}.context_length")
        if isinstance(length, int) and length > 0:
            self.context_length = length

    def read_vocabulary(self, model_tokenizer_config: JsonObject) -> Vocabulary:
        return read_vocabulary(self._metadata)

    def read_special_tokens(self, vocabulary: Vocabulary) -> dict[str, str]:
        spellings = {}
        for key, name in _TOKEN_NAMES.items():
            token = self._named_id(key, vocabulary)
            if token is not None:
                spellings[f"{name}_token"] = vocabulary.pieces[token].decode(errors="replace")
        return spellings

    def read_stop_ids(self, vocabulary: Vocabulary) -> frozenset[int]:
        controls = vocabulary.controls
        ids = {self._named_id(key, vocabulary) for key in ("eos", "eot", "eom")}
        ids |= {controls.get(end) for end in _ENDS}
        if any(end in controls for end in _ENDS_AFTER_CALLS):
            ids.discard(controls.get("<|end|>"))
        return frozenset(token for token in ids if token is not None)

    def read_templates(self) -> Templates:
        default = self._metadata.get("tokenizer.chat_template")
        tool_use = self._metadata.get("tokenizer.chat_template.tool_use")
        return as_templates({"default": default, "tool_use": tool_use})

    def read_sampling(self) -> Sampling:
        values = {}
        for key, name in _SAMPLING_NAMES.items():
            value = self._metadata.get(f"general.sampling.{key}")
            if isinstance(value, float):
                value = round(value, 6)  # the file holds single-precision floats, in which 0.6 reads as 0.6000000238
            values[name] = value
        return as_sampling(values, "general.sampling")

    def read_tekken_version(self) -> str | None:
        return None

    def _named_id(self, key: str, vocabulary: Vocabulary) -> int | None:
        token = self._metadata.get(f"tokenizer.ggml.{key}_token_id")
        if isinstance(token, int) and 0 <= token < len(vocabulary.pieces):
            return token
        return None
