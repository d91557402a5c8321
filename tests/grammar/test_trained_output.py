"""A grammar never masks what a model was trained to write."""

import json
import os
from functools import cache

import pytest
from msgspec.structs import replace

from descant import detect_format
from descant.core.tool_shapes import read_tools
from descant.formats import get_format
from tests.grammar.judges import request
from tests.grammar.tools import WEATHER, taking
from tests.support import vocabularies
from tests.support.corpus import corpus_files, needs_corpus

THOUGHT = "<|channel|>analysis<|message|>I should look.<|end|><|start|>assistant"
PREAMBLE = "<|channel|>commentary<|message|>Looking.<|end|><|start|>assistant"
STRIDE = 1 if os.environ.get("DESCANT_SWEEP") else 10
CALL_HEADERS = [
    "<|channel|>commentary to=functions.wx <|constrain|>json",
    "<|channel|>commentary to=functions.wx<|constrain|>json",
    "<|channel|>commentary to=functions.wx json",
    "<|channel|>commentary to=functions.wx",
    "<|channel|>analysis to=functions.wx code",
    " to=functions.wx<|channel|>commentary json",
    " to=functions.wx<|channel|>commentary <|constrain|>json",
    " to=functions.wx<|channel|>commentary <|constrain|> json",
]


@pytest.fixture(params=["declared", "detected"])
def harmony_judge(request, engine):
    return engine(
        get_format("harmony") if request.param == "declared" else detect_format(vocabularies.HARMONY_TEMPLATE)
    )


@pytest.mark.parametrize("header", CALL_HEADERS)
def test_every_order_of_a_harmony_header(harmony_judge, header):
    call = header + '<|message|>{"city":"Oslo"}'
    for mode in ("auto", "required"):
        assert harmony_judge.accepts(request([WEATHER], mode), THOUGHT + call)
        assert not harmony_judge.accepts(request([WEATHER], mode), THOUGHT + call.replace("wx", "wy"))
        assert not harmony_judge.accepts(request([WEATHER], mode), THOUGHT + call.replace("city", "town"))
    assert harmony_judge.accepts(request([WEATHER]), THOUGHT + PREAMBLE + THOUGHT + call)


@pytest.mark.parametrize("header", ["final", "final <|constrain|>json", "final<|constrain|>json", "final json"])
def test_a_harmony_answer_may_name_its_type(harmony_judge, header):
    answer = f'{THOUGHT}{THOUGHT}<|channel|>{header}<|message|>{{"city":"Oslo"}}'
    assert harmony_judge.accepts(request(answer_schema=WEATHER.parameters), answer, after_calls=False)
    assert harmony_judge.accepts(request([WEATHER]), PREAMBLE + answer, after_calls=False)


@pytest.mark.parametrize("call", ["to=python code<|message|>print(1)", 'to=browser.search<|message|>{"query":"a"}'])
def test_a_builtin_tool_can_be_called_if_the_prompt_offers_it(harmony_judge, call):
    offered = {"builtin_tools": ["python", "browser"]}
    turn = f"<|channel|>analysis {call}"
    assert harmony_judge.accepts(request([WEATHER], template_kwargs=offered), turn)
    assert not harmony_judge.accepts(request([WEATHER]), turn)
    assert not harmony_judge.accepts(request([WEATHER], "required", template_kwargs=offered), turn)


@pytest.mark.parametrize(
    "layout", [{"separators": (",", ":")}, {}, {"indent": 2}, {"indent": "\t"}, {"ensure_ascii": False}], ids=str
)
def test_json_is_laid_out_as_the_model_likes(engine, layout):
    tool = taking({"type": "object"})
    arguments = json.dumps({"a": {"é🦜": [1, {"path": "a/b"}, []]}}, **layout).replace("/", "\\/")
    call = f'<tool_call>\n{{"name": "t", "arguments": {arguments}}}\n</tool_call>'
    assert engine("hermes").accepts(request([tool], "required"), f"<think>\nHm.\n</think>\n\n{call}\n")
    assert engine("hermes").accepts(request(answer_schema=tool.parameters), f"\n{arguments}\n")


def test_a_model_cannot_loop_on_whitespace(engine):
    conversation = request(answer_schema={"type": "array"})
    for answer in ("[\n\n1]", "[  1]", "[\n" + " " * 33 + "1]", "\n\n\n[1]", "[1]\n\n\n"):
        assert not engine("hermes").accepts(conversation, answer), answer


@pytest.mark.parametrize("kind", ["special", "spelled"])
def test_a_raw_value_may_meet_its_closer_without_a_line_break(engine, kind):
    call = "<tool_call>\n<function=wx>\n<parameter=city>\nOslo</parameter>\n</function>\n</tool_call>"
    assert engine("qwen3_xml", kind).accepts(request([WEATHER]), call)


def test_python_strings_take_either_quote(engine):
    for call in ("[wx(city='Oslo')]", '[wx(days=2,city="Oslo")]'):
        assert engine("pythonic").accepts(request([WEATHER], "required"), call)


@cache
def rendered_turns():
    """What real templates write, by template."""
    by_template = {}
    for path in corpus_files("cases/roundtrip.jsonl"):
        for case in map(json.loads, path.read_bytes().splitlines()):
            by_template.setdefault(case["template"], []).append(case)
    return by_template


def ids_of(judge, output):
    """One value of the cases spells closers, which in a value are text and not control tokens."""
    before, value, after = output.partition("a </tool_call> b </parameter> c </arg_value> d </think> e")
    ids = judge.encode(before) + judge.table.spell(value.encode()) + judge.encode(after)
    return ids if ids[-1] in judge.table.stop_ids else [*ids, judge.end]


@needs_corpus
@pytest.mark.parametrize("template", rendered_turns())
def test_what_the_models_own_template_writes_is_accepted(engine, template):
    (path,) = corpus_files(f"templates/{template}")
    judge = engine(detect_format(path.read_text()))
    refused = []
    for case in rendered_turns()[template][::STRIDE]:
        tools = [replace(tool, strict=False) for tool in read_tools(case["tools"])]
        unused = replace(WEATHER, name="unused")  # one strict tool puts the whole request under a grammar
        conversation = request([*tools, unused])
        # A case does not say whether its prompt has opened the answer.
        starts = ["reasoning"] if case["starts_in_reasoning"] else ["turn", "text"]
        if not any(judge.accepts_ids(conversation, ids_of(judge, case["output"]), start) for start in starts):
            refused.append(case["output"])
    assert refused == []
