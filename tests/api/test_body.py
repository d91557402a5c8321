"""A body reads the same however it is cut into portions."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from descant.api import body
from descant.api.body import read_body
from descant.config import Limits
from descant.core import portions
from descant.core.surrogates import without_surrogates
from descant.errors import RequestError

AWKWARD = st.text(st.sampled_from([*'\\",[{ ué', "\ud83d", "\ude00"]), max_size=12)


@settings(max_examples=100, deadline=None)
@given(st.lists(AWKWARD, min_size=1, max_size=4), st.integers(1, 9), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_values_are_counted_exactly_and_halves_are_replaced(texts, portion, encoding):
    data = json.dumps({"a": texts}).encode(encoding)
    values = len(texts) + 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(body, "PORTION", portion)
        patch.setattr(portions, "PORTION", portion)
        assert read_body(data, Limits(max_values=values)) == {"a": list(map(without_surrogates, texts))}
        with pytest.raises(RequestError, match="JSON values"):
            read_body(data, Limits(max_values=values - 1))


@pytest.mark.parametrize(
    "holding",
    [
        lambda call: {"messages": [{"tool_calls": [{"function": call}] * 2}]},
        lambda call: {"messages": [{"function_call": call}] * 2},
        lambda call: {"input": [call] * 2},
    ],
)
def test_the_values_inside_past_arguments_have_the_same_limit(holding):
    def read(value):
        return read_body(json.dumps(holding({"arguments": json.dumps({"a": value})})).encode(), Limits(max_values=100))

    assert read([0] * 49)
    assert read("," * 500)
    with pytest.raises(RequestError, match="the arguments of the request's calls hold more than 100 JSON values"):
        read([0] * 50)


def test_a_broken_escape_is_not_mended():
    with pytest.raises(RequestError, match="not valid JSON"):
        read_body(rb'{"a": "\ud8zz"}')


def test_one_object_has_a_limit_on_its_keys(monkeypatch):
    monkeypatch.setattr(body, "WIDEST_OBJECT", 3)
    assert read_body(b'{"a": [{"1": 0, "2": 0, "3": 0}]}')
    with pytest.raises(RequestError, match="more than 3 keys"):
        read_body(b'{"a": [{"1": 0, "2": 0, "3": 0, "4": 0}]}')
