"""Faults that users reported against vLLM, through the official openai SDK over a socket."""

import json

import pytest

from tests.support.sdks import Seen, streamed, whole
from tests.support.server import BATCH_SIZES, request_for
from tests.support.turns import NEXT, harmony_call, harmony_thought, hermes_call, thought, xml_call

pytestmark = pytest.mark.parametrize("api", ["chat", "responses"])

RUN_CODE = {
    "name": "run_code",
    "parameters": {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
}


def at_every_batching(site, api, output, body=None):
    """The streamed replies, once it is seen that all agree with the reply that is not streamed."""
    body = body or request_for(api)
    expected = whole(site.play(output), api, body)
    replies = [streamed(site.play(output, batch_size=size), api, body) for size in BATCH_SIZES]
    assert replies == [expected] * len(BATCH_SIZES)
    return replies


def call_indices(reply):
    deltas = (call for chunk in reply.events for call in chunk.choices[0].delta.tool_calls or ())
    return [call.index for call in deltas if call.id or call.function.name]


def test_a_batch_across_a_harmony_message_boundary_does_not_split_a_call(harmony, api):
    """vllm-project/vllm#37070"""
    output = harmony_thought("I need the weather.") + harmony_call('{"city": "Tokyo"}') + "<|call|>"
    for reply in at_every_batching(harmony, api, output):
        assert reply == Seen("I need the weather.", "", [("get_weather", '{"city": "Tokyo"}')], "tool_calls")
        assert api != "chat" or call_indices(reply) == [0]


def test_a_stream_interval_loses_no_arguments_and_keeps_indices(harmony, api):
    """vllm-project/vllm#35449"""
    cities = [json.dumps({"city": city}, ensure_ascii=False) for city in ("Oslo", "東京", "São Paulo")]
    output = harmony_thought("Three cities.") + NEXT.join(map(harmony_call, cities)) + "<|call|>"
    for reply in at_every_batching(harmony, api, output):
        assert reply == Seen("Three cities.", "", [("get_weather", city) for city in cities], "tool_calls")
        assert api != "chat" or call_indices(reply) == [0, 1, 2]


@pytest.mark.parametrize(
    ("message", "name", "arguments"),
    [
        ('<|channel|>analysis to=functions.get_weather<|message|>{"city": "Oslo"}', "get_weather", {"city": "Oslo"}),
        (
            ' to=functions.get_weather<|channel|>analysis json<|message|>{"city": "Oslo"}',
            "get_weather",
            {"city": "Oslo"},
        ),
        ("<|channel|>analysis to=python<|channel|>commentary<|message|>print(1)", "python", {"input": "print(1)"}),
    ],
    ids=["recipient-after-channel", "recipient-before-channel", "garbled-header"],
)
def test_a_call_on_the_analysis_channel_is_a_call(harmony, api, message, name, arguments):
    """vllm-project/vllm#28139"""
    reply, *_ = at_every_batching(harmony, api, harmony_thought("Hm.") + message + "<|call|>")
    assert (reply.reasoning, reply.text, reply.finish) == ("Hm.", "", "tool_calls")
    assert [(called, json.loads(text)) for called, text in reply.calls] == [(name, arguments)]


@pytest.mark.parametrize(
    ("format", "output"),
    [
        ("qwen3_xml", "I should look.\n</think>\n\nOne moment.\n\n" + xml_call(city="Oslo")),
        ("hermes", thought("I should look.") + "One moment.\n" + hermes_call()),
    ],
    ids=["xml", "json"],
)
def test_a_thinking_model_streams_its_call_as_a_call(sites, api, format, output):
    """vllm-project/vllm#36445"""
    for reply in at_every_batching(sites(format), api, output):
        assert reply == Seen("I should look.", "One moment.", [("get_weather", '{"city": "Oslo"}')], "tool_calls")
        if api == "responses":
            assert structure(api, reply)[-10:] == [
                ("response.content_part.added", 1),
                ("response.output_text.delta", 1),
                ("response.output_text.done", 1),
                ("response.content_part.done", 1),
                ("response.output_item.done", 1),
                ("response.output_item.added", 2),
                ("response.function_call_arguments.delta", 2),
                ("response.function_call_arguments.done", 2),
                ("response.output_item.done", 2),
                ("response.completed", None),
            ]


@pytest.mark.parametrize("named", [False, True], ids=["required", "named"])
@pytest.mark.parametrize("code", ["function foo() { return 1; }", 'if (a) {{ "}" ]'], ids=["balanced", "unbalanced"])
def test_braces_in_a_forced_call_stream_intact_on_every_model(sites, api, named, code):
    """vllm-project/vllm#29726"""
    function = {"name": "run_code"}
    choice = {"type": "function"} | ({"function": function} if api == "chat" else function) if named else "required"
    body, arguments = request_for(api, tools=[RUN_CODE], tool_choice=choice), json.dumps({"code": code})
    outputs = {
        "harmony": harmony_thought("Run it.") + harmony_call(arguments, "run_code") + "<|call|>",
        "hermes": thought("Run it.") + hermes_call(arguments, "run_code"),
        "qwen3_xml": "Run it.\n</think>\n\n" + xml_call("run_code", code=code),
    }
    replies = [
        reply for format, output in outputs.items() for reply in at_every_batching(sites(format), api, output, body)
    ]
    for reply in replies:
        assert reply == Seen("Run it.", "", [("run_code", arguments)], "tool_calls")
        assert structure(api, reply) == structure(api, replies[0])


def structure(api, reply):
    """The kinds of event in order, with each run of deltas as one."""
    if api == "chat":
        deltas = (chunk.choices[0].delta for chunk in reply.events)
        kinds = [(*delta.to_dict(), *(bool(call.id) for call in delta.tool_calls or ())) for delta in deltas]
    else:
        kinds = [(event.type, getattr(event, "output_index", None)) for event in reply.events]
    return [kind for kind, previous in zip(kinds, [None, *kinds], strict=False) if kind != previous]
