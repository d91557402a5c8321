"""No single piece of output costs much, however long its value or its tool's schema."""

import json
import re

import pytest

from descant import Parser, collect
from descant.core.conversation import Tool
from descant.core.schema import Schema
from descant.formats import get_format, write_turn
from descant.parse import bracketed
from descant.parse.rehearsal import rehearse
from tests.grammar.judges import toy_table
from tests.support.memory import peak_bytes
from tests.support.turns import xml_call

ARRAY = Tool("f", parameters={"properties": {"value": {"type": "array"}}})
ITEMS = [{"a": None, "b": "x\\y"}] * 200


def call_in(output, tool=ARRAY, size=7):
    parser = Parser("qwen3_xml", [tool])
    events = [event for start in range(0, len(output), size) for event in parser.feed(output[start : start + size])]
    (call,) = collect(events + parser.finish()).tool_calls
    return call


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (json.dumps(ITEMS), ITEMS),
        (repr(ITEMS), ITEMS),
        ("\xa0" * 3000 + repr(ITEMS) + "\xa0" * 3000, ITEMS),
        (json.dumps(ITEMS) + " " * 3000 + "and more", None),
        (json.dumps(ITEMS)[:-1], None),
        (json.dumps({"items": ITEMS}), None),
    ],
    ids=["json", "python", "padded", "followed", "unclosed", "other_type"],
)
def test_a_long_unquoted_value_is_typed_or_stays_text(text, value):
    assert json.loads(call_in(xml_call("f", value=text)).arguments) == {"value": value or text}


def test_a_long_container_is_read_while_it_arrives(monkeypatch):
    portions = []
    feed = bracketed.WholeJson.feed
    monkeypatch.setattr(bracketed.WholeJson, "feed", lambda self, text: portions.append(text) or feed(self, text))
    assert json.loads(call_in(xml_call("f", value=repr(ITEMS))).arguments) == {"value": ITEMS}
    assert len(portions) > 4
    assert max(map(len, portions)) < 1100


def test_a_long_number_takes_little_memory():
    tool = Tool("f", parameters={"properties": {"value": {"type": "integer"}}})
    digits = "1" * 100_000
    call_in(xml_call("f", value="1"), tool)
    call, peak = peak_bytes(lambda: call_in(xml_call("f", value=digits), tool, size=1000))
    assert call.arguments == f'{{"value": {digits}}}'
    assert peak < 15 * len(digits)


def test_a_very_long_declared_key_does_not_keep_others_from_being_read():
    tool = Tool("f", parameters={"properties": {"k" * 5000: {}, "city": {"type": "string"}}})
    call = call_in(xml_call("f", other="a", city="Oslo"), tool)
    assert (call.status, json.loads(call.arguments)) == ("ok", {"other": "a", "city": "Oslo"})


def test_the_types_of_a_long_union_take_little_memory():
    union = {"anyOf": [{"const": n} for n in range(5000)]}
    types, peak = peak_bytes(Schema(union).types)
    assert types == {"integer"}
    assert peak < 10 * len(json.dumps(union))


@pytest.mark.parametrize(("index", "target"), [("1", "b"), ("2", None), ("01", None), ("-1", None), ("9" * 30, None)])
def test_a_reference_into_a_list(index, target):
    assert Schema({"anyOf": ["a", "b"]}).resolve(f"#/anyOf/{index}") == target


@pytest.mark.parametrize("name", ["qwen3_xml", "hermes", "harmony"])
def test_after_a_rehearsal_a_usual_turn_compiles_no_phrase(monkeypatch, name):
    format = get_format(name)
    tokens = toy_table(format, "special")
    turn = write_turn(format, reasoning="Well.", text="Here.", calls=[("f", {"value": [2, 3]})])
    rehearse(format, tokens)
    parser = Parser(format, [ARRAY], tokens=tokens)
    with monkeypatch.context() as patch:
        patch.delattr(re, "compile")
        events = parser.feed(turn) + parser.finish()
    assert json.loads(collect(events).tool_calls[0].arguments) == {"value": [2, 3]}
