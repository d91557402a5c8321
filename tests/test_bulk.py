"""Very large values come out as they would if they were handled in one step."""

import gc
import io
import itertools
import sys

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from descant.core import bulk, heavy_json, piping, portions
from descant.core.json_pieces import LongText, encode_in_pieces
from descant.core.packed_ids import PackedIds, encode_with_ids

WIDTHS = ["", "a", "é", "東", "\ud881", "🦜"]


@pytest.fixture
def short_is_long(monkeypatch):
    monkeypatch.setattr(bulk, "LONG_TEXT", 2)
    monkeypatch.setattr(portions, "PORTION", 2)
    monkeypatch.setattr(piping, "LONG_TEXT", 2)


def test_a_string_that_is_joined_gradually_is_like_any_other(short_is_long):
    for pieces in itertools.product([f"{character}x" * len(character) for character in WIDTHS], repeat=3):
        joined, expected = bulk.join_gradually(pieces), "".join(pieces)
        assert (joined, hash(joined), joined.isascii()) == (expected, hash(expected), expected.isascii())
        assert sys.getsizeof(joined) == sys.getsizeof(expected)


def test_a_string_that_is_joined_gradually_is_not_leaked(short_is_long):
    joined, usual = bulk.join_gradually(["ab", "cd"]), "".join(["ab", "cd"])
    assert sys.getrefcount(joined) == sys.getrefcount(usual)


def test_long_strings_pass_through_a_pipe(short_is_long):
    value = {"a long key": ["".join(WIDTHS) * 3, b"bytes", (1, None)]}
    pipe = io.BytesIO()
    piping.send(value, pipe)
    pipe.seek(0)
    assert piping.receive(pipe) == value


def test_a_tree_is_hidden_from_the_collector_and_freeing_it_changes_nothing():
    body = {"a": [{"b": [1]}]}
    containers = [body, body["a"], body["a"][0], body["a"][0]["b"]]
    tree = bulk.Tree(containers)
    assert not any(map(gc.is_tracked, containers))
    references = sys.getrefcount(body)
    tree.free()
    released = references - sys.getrefcount(body)
    assert (body, released) == ({"a": [{"b": [1]}]}, 1)


def test_the_collector_runs_again_after_an_error():
    with pytest.raises(KeyError), bulk.collector_paused():
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled()


@pytest.mark.parametrize("ids", [[], [0], [7, 151_000, 12]])
def test_packed_ids_behave_as_their_list(ids):
    packed = PackedIds.of(ids)
    assert (list(packed), len(packed), packed[1:], packed + [5]) == (ids, len(ids), ids[1:], [*ids, 5])  # noqa: RUF005
    expected = msgspec.json.encode({"a": ids, "text": "\1", "b": ids})
    assert encode_with_ids({"a": packed, "text": "\1", "b": packed}) == expected
    assert b"".join(encode_in_pieces({"a": packed, "text": "\1", "b": packed})) == expected


def test_a_long_text_is_encoded_as_any_other(short_is_long):
    text = 'a "b" \\ \n \1 é 🦜'
    pieces = encode_in_pieces([LongText(text), LongText(text, 3), LongText("")])
    assert b"".join(pieces) == msgspec.json.encode([text, text[3:], ""])


_LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text()


@given(st.recursive(_LEAVES, lambda members: st.lists(members) | st.dictionaries(st.text(), members)))
def test_json_that_is_encoded_gradually_has_the_same_bytes(value):
    """The store knows an item by a digest of them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(heavy_json, "_LIGHT", -1)
        patch.setattr(heavy_json, "PORTION", 5)
        patch.setattr(portions, "PORTION", 2)
        assert heavy_json.encode_gradually(value) == msgspec.json.encode(value)
