"""Parsing an output at several batchings, and comparing it with a corpus case."""

import json
import random

from descant import Parser, collect


def batchings(output, seed=0):
    """All at once, sizes 1 to 8, and random sizes."""
    yield [output]
    for size in range(1, 9):
        yield [output[start : start + size] for start in range(0, len(output), size)]
    generator, pieces, start = random.Random(seed), [], 0
    while start < len(output):
        size = generator.randint(1, 24)
        pieces.append(output[start : start + size])
        start += size
    yield pieces


def parse(format, pieces, tools=None, finish="stop", **options):
    parser = Parser(format, tools, **options)
    return [event for piece in pieces for event in parser.feed(piece)] + parser.finish(finish)


def exactly(value):
    """JSON in a form in which 1, 1.0 and true all differ."""
    return json.dumps(value, sort_keys=True)


def assert_reply(reply, expect, finish):
    assert reply.reasoning.strip() == expect["reasoning"].strip()
    assert reply.content.strip() == expect["content"].strip()
    assert [call.name for call in reply.tool_calls] == [call["name"] for call in expect["tool_calls"]]
    for call, expected in zip(reply.tool_calls, expect["tool_calls"], strict=True):
        if expected.get("truncated"):
            assert call.status == "truncated"
        else:
            assert call.status in ("ok", "repaired")
            assert exactly(json.loads(call.arguments)) == exactly(expected["arguments"])
    assert reply.finish_reason == ("tool_calls" if finish == "stop" and reply.tool_calls else finish)


def assert_case(case, format):
    for pieces in batchings(case["output"]):
        events = parse(format, pieces, case["tools"], case["finish"], starts_in_reasoning=case["starts_in_reasoning"])
        assert_reply(collect(events), case["expect"], case["finish"])
