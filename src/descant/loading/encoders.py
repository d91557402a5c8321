"""Compiles a `tokenizer.json` into a function from texts to ids, which releases the GIL."""

from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec
import tokenizers

from descant.core.conversation import JsonObject
from descant.errors import ModelError

Encoder: TypeAlias = Callable[[list[str]], list[list[int]]]

# Before 1.0, tokenizers takes over ten times the time and the memory. transformers, vLLM and SGLang require 0.23.
LIBRARY_IS_SLOW = not hasattr(tokenizers.Tokenizer, "compile")

_NORMALIZERS = (None, {"type": "NFC"}, {"type": "Sequence", "normalizers": []})
_PROBE = [
    "It's 1234567.89, and they'LL say: don't!\r\n\r\n\tHTTPServer_fooBar(x)/y;\n    z  \n  ",
    " 東京のカフェ、한국어 e\u0301é ไทย हिन्दी ٣٤½ Ⅷ 👩\u200d🚀\x00\x1c\x85\xa0\u180e\u2028\u3000 a",
]


def library_encoder(source: bytes) -> Encoder:
    """Work on either generation of the tokenizers API."""
    try:
        tokenizer: Any = tokenizers.Tokenizer.from_str(source.decode())
        encode = tokenizer.compile().encode_batch if hasattr(tokenizer, "compile") else tokenizer.encode_batch_fast
    except Exception as error:  # 0.23 raises nothing more specific
        raise ModelError(f"tokenizers {tokenizers.__version__} cannot load this vocabulary: {error}") from None
    return lambda texts: [encoding.ids for encoding in encode(texts, add_special_tokens=False)]


class DeferredEncoder:
    """The library's encoder, compiled at its first use. It keeps its source, of about 10 MB, only until then."""

    def __init__(self, source: bytes) -> None:
        self._source_or_encoder: bytes | Encoder = source

    def __call__(self, texts: list[str]) -> list[list[int]]:
        encode = self._source_or_encoder
        if isinstance(encode, bytes):
            encode = library_encoder(encode)
            self._source_or_encoder = encode
        return encode(texts)


def faster_encoder(spec: JsonObject, reference: Encoder) -> Encoder | None:
    """Use fastokens, if it is installed, is known to suit such a vocabulary, and agrees with `reference` on a probe."""
    if not _is_plain_byte_level(spec):
        return None
    try:
        import fastokens

        tokenizer = fastokens.Tokenizer.from_json_str(msgspec.json.encode(spec).decode())
    except (ImportError, ValueError):
        return None

    def encode(texts: list[str]) -> list[list[int]]:
        # One by one, since a batch would wake a pool of threads.
        return [tokenizer.encode(text).ids for text in texts]

    return encode if encode(_PROBE) == reference(_PROBE) else None


def _is_plain_byte_level(spec: JsonObject) -> bool:
    model = spec["model"]
    if model.get("type") != "BPE" or spec.get("normalizer") not in _NORMALIZERS:
        return False
    if any(map(model.get, ("dropout", "continuing_subword_prefix", "end_of_word_suffix"))):
        return False
    if any(token["single_word"] or token["lstrip"] or token["rstrip"] for token in spec["added_tokens"]):
        return False
    pre_tokenizer = spec.get("pre_tokenizer") or {}
    *cuts, last = pre_tokenizer.get("pretokenizers") or [pre_tokenizer]
    if last.get("type") != "ByteLevel" or last.get("add_prefix_space", True):
        return False
    return all(map(_keeps_each_match, cuts))


def _keeps_each_match(cut: JsonObject) -> bool:
    """The last way to say so, which is Granite's, also drops any text between the matches."""
    manner = cut.get("behavior"), cut.get("invert", False)
    return cut.get("type") == "Split" and manner in (("Isolated", False), ("Isolated", True), ("Removed", True))
