"""Control tokens, and what free text and values may hold."""

import pytest

from descant.formats import write_turn
from tests.grammar.judges import request
from tests.grammar.tools import OSLO, WEATHER, taking


@pytest.mark.parametrize("kind", ["special", "added"])
@pytest.mark.parametrize(
    ("format", "marker"), [("hermes", "</tool_call>"), ("mistral", "[ARGS]"), ("glm", "<arg_key>")]
)
def test_a_control_token_is_bound_by_id(engine, format, marker, kind):
    judge = engine(format, kind)
    before, after = write_turn(judge.format, calls=[OSLO]).split(marker, 1)
    for ids, expected in [([judge.table.controls[marker]], True), (judge.table.spell(marker.encode()), False)]:
        matcher = judge.matcher(request([WEATHER], "required"), "turn")
        assert all(judge.take(matcher, token) for token in judge.encode(before))
        assert all(judge.take(matcher, token) for token in ids + judge.encode(after)) == expected


@pytest.mark.parametrize(("format", "marker"), [("harmony", "<|end|>"), ("mistral", "</s>"), ("gemma4", "<turn|>")])
def test_a_string_cannot_hold_a_token_that_ends_the_message(engine, format, marker):
    assert engine(format).accepts_call(WEATHER, {"city": f"a {marker[:-1]} b"})
    assert not engine(format).accepts_call(WEATHER, {"city": f"a {marker} b"})


@pytest.mark.parametrize("start", ["", "c", "city", "x"])
def test_a_key_that_the_schema_does_not_name_cannot_hold_one_either(engine, start):
    judge, tool = engine("harmony"), taking(WEATHER.parameters | {"additionalProperties": True})
    assert judge.accepts_call(tool, {"a": {"city": "Oslo", f"{start}end": 1}})
    assert not judge.accepts_call(tool, {"a": {"city": "Oslo", f"{start}<|end|>": 1}})


def test_a_json_string_may_spell_a_closer(engine):
    assert engine("hermes", "spelled").accepts_call(WEATHER, {"city": '\n</tool_call> "<think>"'})


@pytest.mark.parametrize("closer", ["</parameter>", "</function>", "</tool_call>"])
def test_a_raw_value_cannot_hold_a_closer(engine, closer):
    judge, tool = engine("qwen3_xml", "spelled"), taking({"type": ["string", "array"]})
    assert judge.accepts_call(tool, {"a": " <b>\n</param\n\n"})
    assert not judge.accepts_call(tool, {"a": f"x\n{closer}\ny"})
    assert not judge.accepts_call(taking({"type": "array"}), {"a": [closer]})


def test_reasoning_is_free_and_the_call_is_still_owed(engine):
    judge, conversation = engine("hermes"), request([WEATHER], "required")
    thought = 'wx({"days": "two"})? No.\n\n```\n1 < 2 🦜\n</think>\n\n'
    call = write_turn(judge.format, calls=[OSLO])
    assert judge.accepts(conversation, thought + call, "reasoning")
    assert not judge.accepts(conversation, thought, "reasoning")
    assert not judge.accepts(conversation, thought + "It is mild.", "reasoning")
    assert not judge.accepts(conversation, "<think>\n" + thought + call, "answer")
