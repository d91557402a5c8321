"""What holds for any output, in every format. tests/parse/invariants.py says what that is."""

import random

import pytest

from descant import Parser, collect
from descant.formats import FORMATS
from descant.testing import check_format
from tests.parse.invariants import assert_arguments_fit_status, check_output
from tests.parse.outputs import TOOLS, arbitrary, mutated, written
from tests.parse.turns import each_family
from tests.support.sampling import EXHAUSTIVE

each_format = pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
# A vocabulary has phrases of its own to compile, so ids are tried on one format of each shape and syntax.
WITH_IDS = ("hermes", "llama3_json", "mistral", "qwen3_xml", "glm", "minimax_m3", "lfm2", "gemma4", "harmony", "muse")


@each_format
def test_written_turns_come_back(format):
    check_format(format, turns=20)


@each_format
def test_the_invariants_hold(format):
    chance = random.Random(format.name)
    for make in (written, mutated, mutated, mutated, arbitrary, arbitrary) * (6 if EXHAUSTIVE else 3):
        finish, start = chance.choice(("stop", "length")), chance.choice(("turn", "turn", "reasoning", "text"))
        as_ids = format.name in WITH_IDS and chance.random() < 0.5
        check_output(format, make(format, chance), TOOLS, finish, start, chance, as_ids=as_ids)


@each_family(lambda family: family.format.name in (*WITH_IDS, "functiongemma"))
def test_nesting_has_no_limit(family):
    depth = 1500  # more than Python's recursion limit
    before, _, after = family.turn(("wx", {"extra": [[777]]})).partition("777")
    item = family.spelling.argument.replace("{key}", "item").split("{value}")
    opener, closer = item if family.spelling.syntax == "nested" else "[]"
    parser = Parser(family.format, TOOLS)
    (call,) = collect(parser.feed(f"{before}{opener * depth}7{closer * depth}{after}") + parser.finish()).tool_calls
    assert call.status == "ok"
    assert call.arguments.replace(" ", "") == f'{{"extra":{"[" * (depth + 2)}7{"]" * (depth + 2)}}}'
    parser = Parser(family.format, TOOLS)
    reply = collect(parser.feed(before[:-2] + "x" + opener * depth) + parser.finish("length"))
    assert_arguments_fit_status(reply, "length")
