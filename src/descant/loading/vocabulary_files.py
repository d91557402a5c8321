"""Reads a vocabulary file of any kind, with the tokens that the files beside it add.

Every kind becomes the value of a tokenizer.json, so that one encoder keeps control tokens apart from text for all.
The kind is told from the content, since `tokenizer.model` is a rank file for some makers and SentencePiece for others.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import msgspec

from descant.core.conversation import JsonObject
from descant.core.files import read_bytes, read_json
from descant.errors import ModelError
from descant.loading import rank_file, sentencepiece_file, tekken
from descant.loading.source import as_object
from descant.loading.vocabulary import Vocabulary
from descant.loading.vocabulary_spec import added_token, with_added_tokens

TOKENIZER_JSON = "tokenizer.json"
TEKKEN = "tekken.json"
VOCABULARY_FILES = (TOKENIZER_JSON, TEKKEN, "tiktoken.model", "tokenizer.model")  # the first that exists is read

_TOKEN_FLAGS = ("special", "lstrip", "rstrip", "normalized", "single_word")
_NOT_OF_THE_VOCABULARY = ("chat_template", "response_template", "model_max_length", "name_or_path", "padding_side")

# Both by a digest of all that a vocabulary is read from.
_IN_USE: WeakValueDictionary[bytes, Vocabulary] = WeakValueDictionary()
_NAMED_TOKENS: dict[bytes, dict[str, str]] = {}


class VocabularyFile(NamedTuple):
    vocabulary: Vocabulary
    special_tokens: dict[str, str]  # such as bos_token, where the file itself names them


def read_vocabulary_file(path: Path, tokenizer_config: JsonObject, added_ids: JsonObject) -> VocabularyFile:
    """Read the file at `path`. `added_ids` is the value of added_tokens.json, which older models have.

    Models whose files are the same get one and the same vocabulary.
    """
    inputs = msgspec.json.encode([path.name, added_ids, _settings_that_matter(tokenizer_config)])
    digest = hashlib.sha256(read_bytes(path) + inputs).digest()
    vocabulary = _IN_USE.get(digest)
    if vocabulary is None:
        vocabulary, _NAMED_TOKENS[digest] = _read_file(path, tokenizer_config, added_ids)
        vocabulary.pieces = _copied(vocabulary.pieces)
        _IN_USE[digest] = vocabulary
    return VocabularyFile(vocabulary, _NAMED_TOKENS[digest])


def _copied(pieces: Sequence[bytes]) -> list[bytes]:
    """The decoded file has left gaps in Python's memory. A copy fills them, and the original's room is freed."""
    return msgspec.msgpack.decode(msgspec.msgpack.encode(pieces), type=list[bytes])


def _settings_that_matter(tokenizer_config: JsonObject) -> JsonObject:
    """Fine-tunes of one model often differ in these, and still have its vocabulary."""
    return {key: value for key, value in tokenizer_config.items() if key not in _NOT_OF_THE_VOCABULARY}


def _read_file(path: Path, tokenizer_config: JsonObject, added_ids: JsonObject) -> VocabularyFile:
    listed = _listed_tokens(tokenizer_config)
    if path.suffix.lower() == ".json":
        return _from_json(path, listed)
    listed = listed or _tokens_by_spelling(added_ids)
    data = read_bytes(path)
    if data.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path.name} is a Git LFS pointer, not the file itself; run `git lfs pull`")
    if path.name.startswith("tiktoken") or rank_file.is_rank_file(data):
        spec = rank_file.read_spec(path, tokenizer_config, listed)
        return VocabularyFile(Vocabulary(spec), {})
    return VocabularyFile(*sentencepiece_file.read_vocabulary(data, path.name, tokenizer_config, listed))


def _from_json(path: Path, listed: list[JsonObject]) -> VocabularyFile:
    value = read_json(path)
    if not isinstance(value, dict):
        raise ModelError(f"{path.name}: expected a JSON object")
    if path.name == TEKKEN or tekken.is_tekken(value):
        spec = tekken.read_spec(value, path.name)
        return VocabularyFile(Vocabulary(with_added_tokens(spec, listed)), dict(tekken.SPECIAL_TOKENS))

    vocab = as_object(value.get("model")).get("vocab")
    if not isinstance(vocab, dict | list):
        raise ModelError(f"{path.name}: model.vocab is missing")
    try:
        spec = with_added_tokens(value, listed)
    except (LookupError, TypeError, ValueError):
        raise ModelError(f"an added token of {path.name} lacks its id or content") from None
    return VocabularyFile(Vocabulary(spec), {})


def _listed_tokens(tokenizer_config: JsonObject) -> list[JsonObject]:
    """Return the tokens of tokenizer_config.json. As in transformers, they are added even if only it lists them."""
    tokens = []
    for token_id, token in as_object(tokenizer_config.get("added_tokens_decoder")).items():
        fields = as_object(token)
        flags = {flag: bool(fields.get(flag)) for flag in _TOKEN_FLAGS}
        tokens.append(_checked_token(fields.get("content"), token_id, flags, "tokenizer_config.json"))
    return tokens


def _tokens_by_spelling(added_ids: JsonObject) -> list[JsonObject]:
    flags = {"special": False}
    return [_checked_token(content, token_id, flags, "added_tokens.json") for content, token_id in added_ids.items()]


def _checked_token(content: Any, token_id: Any, flags: dict[str, bool], file: str) -> JsonObject:
    if not isinstance(content, str) or not str(token_id).isdecimal():
        raise ModelError(f"an added token of {file} lacks its id or content")
    return added_token(content, int(token_id), **flags)
