"""A tool with more keys than the parser looks for."""

from descant import Parser, collect
from descant.core.conversation import Tool
from tests.support.turns import xml_call


def call_with(keys, key):
    tool = Tool("f", parameters={"properties": {each: {"type": "string"} for each in keys}})
    parser = Parser("qwen3_xml", [tool])
    [call] = collect(parser.feed(xml_call("f", **{key: "a"})) + parser.finish()).tool_calls
    return call.status, call.arguments


def test_an_odd_key_is_read_beside_many_longer_ones():
    keys = ["a>b", *(f"key_{n}".ljust(30, "x") for n in range(70))]
    assert call_with(keys, "a>b") == ("ok", '{"a>b": "a"}')


def test_an_odd_key_that_is_not_looked_for_is_never_misread():
    keys = [f"k {n}>".ljust(30, "x") for n in range(70)]
    assert call_with(keys, keys[0]) == ("ok", f'{{"{keys[0]}": "a"}}')
    assert call_with(keys, keys[-1])[0] == "invalid"


def test_a_slip_that_also_fits_a_key_that_is_not_looked_for_is_invalid():
    others = [f"k{n:02}" for n in range(63)]

    def call_among(keys):
        parser = Parser("mimo", [Tool("f", parameters={"properties": {key: {"type": "string"} for key in keys}})])
        events = parser.feed("<tool_call>\n<function=f>\n<parameter=idsix</parameter>\n</function>\n</tool_call>")
        [call] = collect(events + parser.finish()).tool_calls
        return call

    assert call_among(["ids", *others]).arguments == '{"ids": "ix"}'
    assert call_among(["id", "ids", *others]).status == "invalid"
