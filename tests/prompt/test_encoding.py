"""Marked text that is encoded in blocks gets the ids that all of it gets at once."""

import random

import pytest

from descant.loading.vocabulary import Vocabulary
from descant.loading.vocabulary_spec import added_token
from descant.prompt import encoding
from descant.prompt.encoding import MarkedTextEncoder
from descant.prompt.marks import MARK, PromptMarks
from tests.loading.test_long_text import WORDS, sizes_encoded
from tests.loading.test_vocabulary import TINY, metaspace, tiny_spec
from tests.support.vocabularies import sentencepiece_folder, smollm2_folder, vocabulary_of

NO_TOKEN = "[think]"  # a marker that is only text to these vocabularies


def assert_blocks_change_nothing(vocabulary, words, monkeypatch):
    monkeypatch.setattr(encoding, "_SHORTEST_BLOCK", 5)
    monkeypatch.setattr(encoding, "_PORTION", 7)
    markers = [*list(vocabulary.controls)[:3], NO_TOKEN]
    marks = PromptMarks(markers)
    encoder = MarkedTextEncoder(marks, vocabulary)
    chance = random.Random(0)
    for _ in range(100):
        pieces = chance.choices([*words, *markers * (len(words) // 6)], k=chance.randint(0, 30))
        for text in ("".join(pieces[:20]), "".join(pieces)):  # the second finds blocks of the first
            marked = marks.mark(text)
            parts = [marks.spellings.get(part, part) for part in MARK.split(marked)]
            assert encoder.encode(marked) == vocabulary.encode_parts(parts), text


@pytest.mark.parametrize("folder", [smollm2_folder, sentencepiece_folder])
def test_a_real_vocabulary(folder, monkeypatch):
    assert_blocks_change_nothing(vocabulary_of(folder), WORDS, monkeypatch)


@pytest.mark.parametrize("flag", ["special", "lstrip", "rstrip", "normalized"])
@pytest.mark.parametrize("changes", [{}, metaspace("first"), metaspace("always")])
def test_tokens_that_take_whitespace(changes, flag, monkeypatch):
    vocabulary = Vocabulary(tiny_spec(added_token("<y>", len(TINY), **{flag: True}), **changes))
    assert_blocks_change_nothing(vocabulary, ["a", "b", " ", " a", "  ", "ab"], monkeypatch)


def test_a_further_turn_encodes_only_what_is_new_to_its_scope(monkeypatch):
    vocabulary = Vocabulary(tiny_spec(added_token("<y>", 300)))
    marks = PromptMarks(["<y>"])
    encoder = MarkedTextEncoder(marks, vocabulary)
    past = marks.mark("".join(f"{'a ' * 2000}{'b' * turn}<y>" for turn in range(10)))
    encoder.encode(past, "key 1")
    sizes = sizes_encoded(vocabulary, monkeypatch)
    encoder.encode(f"{past}ab", "key 1")
    assert sum(sizes) < 100
    encoder.encode(f"{past}ab", "key 2")
    assert sum(sizes) > 40_000


def test_templates_that_number_their_marks_differently_share_no_blocks():
    vocabulary = Vocabulary(tiny_spec(added_token("<y>", 300), added_token("<z>", 301)))
    for spelling, token in (("<y>", 300), ("<z>", 301)):
        marks = PromptMarks([spelling])
        assert MarkedTextEncoder(marks, vocabulary).encode(marks.mark(spelling)) == [token]
