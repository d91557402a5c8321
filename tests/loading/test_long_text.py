"""Text that is encoded in portions, or by fastokens, gets the ids that the library gives to all of it at once."""

import json
import random
from functools import cache

import pytest

from descant.errors import ContextOverflowError, RequestError
from descant.loading import encoders, long_text
from descant.loading.gguf_pretokenizers import PRETOKENIZERS
from descant.loading.vocabulary import Marker, Vocabulary
from descant.loading.vocabulary_spec import BYTE_TO_CHARACTER, added_token, byte_level_spec, with_added_tokens
from tests.support.small_models import small_model
from tests.support.templates import HERMES
from tests.support.vocabularies import qwen_folder, sentencepiece_folder, smollm2_folder, vocabulary_of

WORDS = [
    *"aB1 ,\n\r\t\"'/。，、東京のé\u0301🦜\xa0\x85٣",
    "  ",
    "hello",
    " the",
    "'s",
    "'LL",
    "12345",
    "Http",
    "=" * 70,
    "a" * 300,
]


def mixed_text(words, seed=0):
    return "".join(random.Random(seed).choices(WORDS, k=words))


@cache
def small_model_spec():
    """SmolLM2's first 3,000 merges, which is quick to load."""
    model = json.loads((smollm2_folder() / "tokenizer.json").read_text())["model"]
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"][:3000]]
    pieces = dict.fromkeys([*(chr(BYTE_TO_CHARACTER.get(byte, byte)) for byte in range(256)), *map("".join, merges)])
    return {piece: token for token, piece in enumerate(pieces)}, merges


@pytest.fixture
def small_portions(monkeypatch):
    monkeypatch.setattr(long_text, "PORTION", 300)


def sizes_encoded(vocabulary, monkeypatch):
    sizes, encode = [], vocabulary._encode_plain
    monkeypatch.setattr(vocabulary, "_encode_plain", lambda texts: sizes.append(sum(map(len, texts))) or encode(texts))
    return sizes


@pytest.mark.parametrize("folder", [smollm2_folder, qwen_folder, sentencepiece_folder])
def test_the_tokenizer_never_gets_much_at_once(folder, small_portions, monkeypatch):
    vocabulary = vocabulary_of(folder)
    sizes = sizes_encoded(vocabulary, monkeypatch)
    marker = Marker(list(vocabulary.controls)[1])
    parts = [mixed_text(5000), marker, mixed_text(5000, 1)]
    parts += [part for seed in range(200) for part in (marker, mixed_text(9, seed))]
    assert vocabulary.encode_parts(parts) == vocabulary.encode("".join(parts))
    assert max(sizes) < 6000


@pytest.mark.parametrize("name", {pretokenizer: name for name, pretokenizer in PRETOKENIZERS.items()}.values())
def test_every_way_to_cut_words_keeps_its_ids_beside_an_old_library(name, small_portions, monkeypatch):
    monkeypatch.setattr(encoders, "LIBRARY_IS_SLOW", True)
    vocab, merges = small_model_spec()
    patterns, whole_words = PRETOKENIZERS[name]
    spec = byte_level_spec(vocab, merges, patterns, whole_words=whole_words)
    added = [added_token("<y>", len(vocab), normalized=True), added_token("  \t", len(vocab) + 1, special=False)]
    vocabulary = Vocabulary(with_added_tokens(spec, added))
    parts = [mixed_text(3000) + " ", Marker("<y>"), mixed_text(50, 1)]
    assert vocabulary.encode_parts(parts) == vocabulary.encode("".join(parts))
    assert len(vocab) not in vocabulary.encode_parts(["<y>"])


def test_fastokens_is_used_only_where_it_agrees():
    pytest.importorskip("fastokens")
    spec = with_added_tokens(
        byte_level_spec(*small_model_spec(), PRETOKENIZERS["qwen2"].patterns, whole_words=False), []
    )
    library = encoders.library_encoder(json.dumps(spec).encode())
    assert encoders.faster_encoder(spec, library)([mixed_text(500)]) == library([mixed_text(500)])
    spec["pre_tokenizer"]["pretokenizers"][0] |= {"behavior": "Removed", "invert": True}  # as in Granite
    assert encoders.faster_encoder(spec, library)([mixed_text(500)]) == library([mixed_text(500)])
    assert encoders.faster_encoder(spec, lambda texts: []) is None
    assert encoders.faster_encoder(spec | {"normalizer": {"type": "NFKC"}}, library) is None


def test_text_that_cannot_be_cut_has_a_limit(small_portions, monkeypatch):
    monkeypatch.setattr(long_text, "LONGEST_RUN", 5000)
    vocabulary = vocabulary_of(smollm2_folder)
    assert vocabulary.encode_parts(["ab" * 2500]) == vocabulary.encode("ab" * 2500)
    with pytest.raises(RequestError, match="over 5,000 characters in a row"):
        vocabulary.encode_parts(["ab" * 2501])


def test_a_prompt_of_few_characters_and_many_tokens_is_refused_early(monkeypatch):
    renderer = small_model(HERMES).renderer
    sizes = sizes_encoded(renderer.vocabulary, monkeypatch)
    with pytest.raises(ContextOverflowError):
        renderer.encode("龘" * 700_000, context=100_000)
    assert sum(sizes) < 200_000
