"""For written, mutated and arbitrary output: nothing fails, batching changes nothing, and a reply is its stream."""

import random

import pytest

from descant.check import read_stream
from descant.formats import write_turn
from descant.testing import random_turn
from tests.support.sdks import assert_valid, streamed, whole
from tests.support.server import request_for

FORMATS = ["harmony", "hermes", "qwen3_xml", "json_array"]


def outputs(model, chance):
    """Token ids, with the tools and the token limit to go with them."""
    for _ in range(4):
        reasoning, text, calls, tools = random_turn(model.format, chance)
        tools = [{"name": tool.name, "parameters": tool.parameters} for tool in tools]
        ids = model.encode(write_turn(model.format, reasoning=reasoning, text=text, calls=calls))
        yield ids, tools, 4096
        yield ids, tools, chance.randint(1, len(ids))
        mutated = ids[:]
        for _ in range(3):
            place = chance.randrange(len(mutated) + 1)
            mutated[place : place + chance.randint(0, 2)] = chance.choices(ids, k=chance.randint(0, 2))
        yield mutated, tools, 4096
        markers = model.encode("".join(model.format.literals()))
        yield chance.choices([*ids, *markers, *chance.choices(range(40000), k=20)], k=30), tools, 4096


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("format", FORMATS)
def test_a_whole_reply_is_what_the_openai_sdk_accumulates(sites, format, api):
    site, chance = sites(format), random.Random(format)
    for ids, tools, limit in outputs(site.model, chance):
        body = request_for(api, tools=tools, max_tokens=limit)
        expected = whole(site.play(ids, batch_size="all"), api, body)
        assert streamed(site.play(ids, batch_size=range(1, 9)), api, body) == expected
        assert_valid(api, site.play(ids).post(api, body | {"stream": True}))


@pytest.mark.parametrize("format", FORMATS)
def test_a_whole_message_is_its_stream_without_the_calls_that_are_no_objects(sites, format):
    site, chance = sites(format), random.Random(format)
    for ids, tools, limit in outputs(site.model, chance):
        body = request_for("messages", tools=tools, max_tokens=limit)
        message = site.play(ids, batch_size="all").read("messages", body, stream=False)
        answer = site.play(ids, batch_size=range(1, 9)).post("messages", body | {"stream": True})
        assert_valid("messages", answer)
        stream = read_stream("messages", answer.body)
        assert stream.error is None
        assert message.reasoning == stream.reasoning
        objects = [(call.name, call.value) for call in stream.calls if call.value is not None]
        uses = [block for block in message.history[0]["content"] if block["type"] == "tool_use"]
        assert [(use["name"], use["input"]) for use in uses] == objects
        if len(objects) == len(stream.calls):
            assert (message.text, message.finish) == (stream.text, stream.finish)
