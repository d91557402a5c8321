"""Each format's grammar against the writer and the parser, judged by the real engines."""

import random

import pytest
from msgspec.structs import replace

from descant.conversation import Tool
from descant.formats import FORMATS, write_turn
from descant.grammar import Validator
from tests.grammar.judges import KINDS, request
from tests.support import bfcl

every_format = pytest.mark.parametrize("format", FORMATS.values(), ids=str)

WEATHER = Tool(
    "wx",
    parameters={
        "type": "object",
        "properties": {"city": {"type": "string"}, "days": {"type": "integer", "minimum": 1, "maximum": 14}},
        "required": ["city"],
    },
    strict=True,
)
TRIP = Tool(
    "wx.plan",
    parameters={
        "type": "object",
        "properties": {
            "stops": {"type": "array", "items": {"$ref": "#/$defs/stop"}, "minItems": 1, "maxItems": 2},
            "mode": {"enum": ["rail", "rail and sea", 3]},
            "budget": {"type": ["number", "null"], "exclusiveMinimum": 0.5},
            "code": {"type": "string", "pattern": "^[A-Z]{2}-\\d+$"},
            "ok": {"type": "boolean"},
        },
        "required": ["stops", "ok"],
        "additionalProperties": False,
        "$defs": {
            "stop": {
                "type": "object",
                "properties": {"name": {"type": "string"}, "next": {"$ref": "#/$defs/stop"}},
                "required": ["name"],
                "additionalProperties": False,
            }
        },
    },
    strict=True,
)
PING = Tool("ping", strict=True)
TOOLS = (WEATHER, TRIP, PING)
OSLO = ("wx", {"city": "Oslo", "days": 2})


def strict(tools):
    return [replace(tool, strict=True) for tool in tools]


def reasoning_for(format):
    return "Let me see: 1 < 2." if format.thinks else ""


@every_format
def test_written_turns_over_bfcl_are_accepted(engine, format):
    for position, case in enumerate(bfcl.sample(6, seed=format.name)):
        judge = engine(format, KINDS[position % 3])
        calls = case.calls if format.calls[0].parallel else case.calls[:1]
        if position % 2:
            conversation, turn = request(case.tools, "required"), write_turn(format, calls=calls)
        else:
            conversation = request(strict(case.tools))
            turn = write_turn(format, reasoning=reasoning_for(format), text="On it.", calls=calls)
        assert judge.accepts(conversation, turn), (case.id, judge.kind, turn)


@every_format
@pytest.mark.parametrize("kind", KINDS)
def test_wrong_names_and_types_are_rejected(engine, format, kind):
    judge = engine(format, kind)
    wrong = [{"city": "Oslo", "days": "two"}, {"city": "Oslo", "days": 15}, {"days": 2}, {"city": "Oslo", "town": "x"}]
    for mode in ("required", "auto"):
        conversation = request([WEATHER, PING], mode)
        assert judge.accepts(conversation, write_turn(format, calls=[OSLO]))
        assert judge.accepts(conversation, write_turn(format, calls=[("ping", {})]))
        for arguments in wrong:
            assert not judge.accepts(conversation, write_turn(format, calls=[("wx", arguments)])), (mode, arguments)
    assert not judge.accepts(request([WEATHER, PING], "required"), write_turn(format, calls=[("wy", OSLO[1])]))


@every_format
@pytest.mark.parametrize("kind", KINDS)
def test_tool_choice(engine, format, kind):
    judge, loose = engine(format, kind), [replace(tool, strict=False) for tool in (WEATHER, PING)]
    turns = {
        "text": write_turn(format, reasoning=reasoning_for(format), text="It is [mild] <here>."),
        "answer": write_turn(format, text='{"city": "Oslo"}'),
        "wx": write_turn(format, reasoning=reasoning_for(format), calls=[OSLO]),
        "odd wx": write_turn(format, calls=[("wx", {"any": [1, {"a": None}], "days": "two"})]),
        "ping": write_turn(format, calls=[("ping", {})]),
        "both": write_turn(format, calls=[OSLO, ("ping", {})]),
    }
    both = {"both"} if format.calls[0].parallel else set()
    for conversation, expected in [
        (request(loose, "none"), {"text", "answer"}),
        (request(loose, "required"), {"wx", "ping"} | both),
        (request(loose, "required", ("wx",), parallel=False), {"wx"}),
        (request(loose, "auto", ("ping",)), {"text", "answer", "ping"}),
        (request(loose, parallel=False), {"text", "answer", "wx", "odd wx", "ping"}),
        (request(answer_schema=WEATHER.parameters), {"answer"}),
        (request([WEATHER, PING], answer_schema=WEATHER.parameters), {"answer", "wx", "ping"} | both),
    ]:
        accepted = {name for name, turn in turns.items() if judge.accepts(conversation, turn)}
        assert accepted == expected, conversation.tool_choice


@every_format
@pytest.mark.parametrize("kind", KINDS)
def test_random_walks_parse_back_to_valid_calls(engine, format, kind):
    judge, chooser = engine(format, kind), random.Random(format.name + kind)
    tools = (*TOOLS, *strict(bfcl.sample(1, seed=format.name + kind)[0].tools[:1]))
    schemas = {tool.name: tool.parameters for tool in tools}
    starts = ("turn", "reasoning", "answer", "text") if format.thinks else ("turn", "text")
    walks = [(mode, chooser.choice(starts)) for mode in ("required", "auto") for _ in range(WALKS)]
    ended = [(mode, *end) for mode, start in walks if (end := judge.walk(request(tools, mode), chooser, start))]
    assert len(ended) > len(walks) / 2
    for mode, reply, text in ended:
        assert reply.tool_calls or mode == "auto", text
        for call in reply.tool_calls:
            assert call.status == "ok", text
            assert Validator(schemas[call.name], "tools").problem(call.arguments) is None, text


WALKS = 2
