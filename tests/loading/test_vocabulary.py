import json
import random
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import tokenizers

from descant.core.packed_ids import PackedIds
from descant.errors import ModelError
from descant.loading.vocabulary import Marker, Vocabulary
from descant.loading.vocabulary_cache import EncodingCache
from descant.loading.vocabulary_spec import (
    SPACE,
    added_token,
    merges_by_score,
    replacing,
    sentencepiece_spec,
    with_added_tokens,
)
from tests.support.vocabularies import qwen_folder, sentencepiece_folder, smollm2_folder, vocabulary_of

WORDS = ["a", "ab", "hello", " ", "  ", "\n", "\t", "\u3000", "\x1c", "é", "東京", "🦜", "123", "<", "|", "'s"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
TINY = [*BYTES, SPACE, "a", "b", "<", ">", "x", "ab", f"{SPACE}a", "<x", "<x>", f"{SPACE}<x>"]
FOLDERS = [smollm2_folder, qwen_folder, sentencepiece_folder]


def metaspace(scheme, split=False):
    cut = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": scheme, "split": split}
    return {"normalizer": None, "pre_tokenizer": cut}


def tiny_spec(*added, **changes):
    """Its merges reach `<x>`, whether or not that is an added token."""
    vocab = {piece: token for token, piece in enumerate(TINY)}
    spec = sentencepiece_spec(vocab, merges_by_score(dict.fromkeys(TINY[256:], 0)), prepend_space=True)
    return with_added_tokens(spec | changes, added)


def assert_parts_equal_joined_text(vocabulary, controls, rounds=300):
    generator = random.Random(0)
    for _ in range(rounds):
        parts = generator.choices([*WORDS, *map(Marker, controls * 4)], k=generator.randint(0, 8))
        assert vocabulary.encode_parts(parts) == vocabulary.encode("".join(parts)), parts


@pytest.mark.parametrize("folder", FOLDERS)
def test_parts_equal_the_joined_text(folder):
    vocabulary = vocabulary_of(folder)
    assert_parts_equal_joined_text(vocabulary, list(vocabulary.controls)[1:3] + list(vocabulary.controls)[-1:])


@pytest.mark.parametrize("flags", [{}, {"lstrip": True}, {"rstrip": True}, {"lstrip": True, "rstrip": True}])
@pytest.mark.parametrize("changes", [{}, *map(metaspace, ["first", "always", "never"]), metaspace("first", True)])
def test_parts_equal_the_joined_text_however_spaces_are_treated(changes, flags):
    added = added_token("<y>", len(TINY), **flags), added_token("<z>", len(TINY) + 1, special=False)
    assert_parts_equal_joined_text(Vocabulary(tiny_spec(*added, **changes)), ["<y>", "<z>"])


@pytest.mark.parametrize("changes", [{}, metaspace("first"), metaspace("always")])
def test_a_token_that_is_matched_after_normalisation(changes):
    vocabulary = Vocabulary(tiny_spec(added_token("<y>", len(TINY), special=False, normalized=True), **changes))
    for parts in (["a ", Marker("<y>"), "b"], [Marker("<y>"), " a"]):
        assert vocabulary.encode_parts(parts) == vocabulary.encode("".join(parts))


def test_the_ordinary_tokenizer_is_the_librarys():
    library = tokenizers.Tokenizer.from_file(str(smollm2_folder() / "tokenizer.json"))
    library = library.compile() if hasattr(library, "compile") else library
    text = "<|im_start|>" + "".join(WORDS)
    assert vocabulary_of(smollm2_folder).encode(text) == library.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("folder", FOLDERS)
def test_spelled_controls_stay_text_and_pieces_give_the_text_back(folder):
    vocabulary = vocabulary_of(folder)
    text = "".join([*WORDS, *vocabulary.controls])
    opener, *ids = vocabulary.encode_parts([max(vocabulary.controls.values()), text])
    assert set(ids).isdisjoint(vocabulary.controls.values())
    assert b"".join(vocabulary.pieces[token] for token in ids).decode() == text
    assert vocabulary.controls[vocabulary.pieces[opener].decode()] == opener


def test_tokens_that_are_not_special_are_controls_too():
    vocabulary = vocabulary_of(qwen_folder)
    assert vocabulary.controls["<think>"] == 151667


@pytest.mark.parametrize("whole_words", [False, True])
def test_neither_a_merge_nor_a_normaliser_reaches_a_control(whole_words):
    control = TINY.index("<x>")
    spec = tiny_spec(added_token("<x>", control, special=False, normalized=True), normalizer={"type": "NFKC"})
    spec["model"]["ignore_merges"] = whole_words
    vocabulary = Vocabulary(spec)
    for text in ("<x>", "＜x＞"):
        assert vocabulary.encode(text) == [control]
        assert vocabulary.encode_parts([text]) == [TINY.index("<x"), TINY.index(">")]


def test_a_unigram_vocabulary():
    rows = [[piece, -1.0] for piece in ("<unk>", "<x>", SPACE, "a", "<", "x", ">")]
    spec = {"version": "1.0", "model": {"type": "Unigram", "unk_id": 0, "vocab": rows}} | metaspace("first")
    vocabulary = Vocabulary(with_added_tokens(spec, [added_token("<x>", 1)]))
    assert vocabulary.encode_parts(["a", 1, "<x>"]) == [2, 3, 1, 4, 5, 6]


def test_added_tokens_that_are_merely_text_keep_their_ids():
    texts = ["\n\n", "word", "3.14", "====", "<table>"]
    added = [added_token(text, 300 + i, special=False) for i, text in enumerate([*texts, '<|"|>', "/nothink"])]
    vocabulary = Vocabulary(tiny_spec(*added, **metaspace("never")))
    assert vocabulary.controls == {'<|"|>': 305, "/nothink": 306}
    assert vocabulary.encode_parts(texts) == vocabulary.encode("".join(texts)) == [300, 301, 302, 303, 304]
    assert vocabulary.pieces[299:301] == [b"", b"\n\n"]


def test_truncation_and_padding_in_the_file_are_ignored():
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "x"}
    vocabulary = Vocabulary(json.dumps(tiny_spec(truncation=truncation, padding=padding)))
    assert vocabulary.encode("a a a") == vocabulary.encode_parts(["a a a"]) == [TINY.index(f"{SPACE}a")] * 3


def test_half_a_character_is_replaced_and_an_unknown_marker_is_text():
    vocabulary = vocabulary_of(smollm2_folder)
    assert vocabulary.encode_parts(["a\ud83d", Marker("<b>")]) == vocabulary.encode("a\ufffd<b>")


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"model": {"vocab": {}}}', '{"model": {"type": "?", "vocab": {"a": 0}}}']
)
def test_what_is_no_tokenizer_is_a_model_error(text):
    with pytest.raises(ModelError):
        Vocabulary(text)


def test_the_cache_keeps_to_its_limit():
    cache = EncodingCache(100_000)
    tracemalloc.start()
    for number in range(300):
        cache.add({number.to_bytes(32): PackedIds.of([7] * 1000)})
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 50_000 < held < 150_000


def test_the_cache_drops_what_was_used_longest_ago():
    cache, ids = EncodingCache(3000), PackedIds.of([7] * 500)
    cache.add({b"a": ids, b"b": ids})
    cache.find([b"a"])
    cache.add({b"c": ids, b"huge": ids + ids + ids})
    assert list(cache.find([b"a", b"b", b"c", b"huge"])) == [b"a", b"c"]


def test_threads_share_a_vocabulary():
    vocabulary = Vocabulary(tiny_spec(added_token("<y>", 300)), cache_bytes=5000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: assert_parts_equal_joined_text(vocabulary, ["<y>"], 100), range(4)))


def assert_encodes_alike_without_the_ordinary_tokenizer(vocabulary, *, drops):
    generator = random.Random(0)
    spellings = [*list(vocabulary.controls)[:3], *list(vocabulary.controls)[-3:]]
    words = [*WORDS, *spellings * 3, *(spelling[:-1] for spelling in spellings)]
    texts = ["".join(generator.choices(words, k=generator.randint(0, 8))) for _ in range(300)]
    expected = list(map(vocabulary.encode, texts))
    ordinary = weakref.ref(vocabulary._encode_ordinary)
    vocabulary.drop_ordinary_tokenizer()
    assert list(map(vocabulary.encode, texts)) == expected
    assert (ordinary() is None) == drops


def test_a_real_vocabulary_encodes_alike_without_the_ordinary_tokenizer():
    vocabulary = Vocabulary((smollm2_folder() / "tokenizer.json").read_text(encoding="utf-8"))
    assert_encodes_alike_without_the_ordinary_tokenizer(vocabulary, drops=True)


@pytest.mark.parametrize("flag", ["special", "lstrip", "rstrip", "single_word", "normalized"])
@pytest.mark.parametrize("changes", [{}, metaspace("first"), metaspace("always")])
def test_the_ordinary_tokenizer_is_dropped_only_where_a_search_finds_the_same_tokens(changes, flag):
    added = added_token("<y>", len(TINY), **{flag: True}), added_token("<y>>", len(TINY) + 1)
    vocabulary = Vocabulary(tiny_spec(*added, **changes))
    assert_encodes_alike_without_the_ordinary_tokenizer(vocabulary, drops=flag not in ("single_word", "normalized"))


@pytest.mark.parametrize("word", [" a", "a ", "\n\n", "\t\r", "\xa0\u3000", "#versions"])
def test_every_merge_is_kept_whatever_it_spells(word):
    prefixes = [word[:end] for end in range(2, len(word) + 1)]
    vocab = {piece: token for token, piece in enumerate([*sorted(set(word)), *prefixes])}
    merges = [[prefix[:-1], prefix[-1]] for prefix in prefixes]
    vocabulary = Vocabulary({"version": "1.0", "model": {"type": "BPE", "vocab": vocab, "merges": merges}})
    assert vocabulary.encode_parts([word]) == vocabulary.encode(word) == [vocab[word]]


@pytest.mark.parametrize("step", [Vocabulary.drop_ordinary_tokenizer, lambda vocabulary: vocabulary.encode("a")])
def test_the_files_text_is_kept_only_while_the_ordinary_tokenizer_may_be_made_from_it(step):
    spec = tiny_spec(added_token("<y>", len(TINY)), decoder=replacing({"String": "a"}, "b" * 1_000_000))
    tracemalloc.start()
    try:
        vocabulary = Vocabulary(spec)
        step(vocabulary)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 500_000
