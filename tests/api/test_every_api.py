"""What the three APIs do alike."""

import http.client
import json
import re

import pytest

from descant.check.rules import read_error, read_stream
from descant.server import Policy
from tests.support.sdks import assert_valid
from tests.support.server import APIS, PATHS, WEATHER, request_for, site_of, wait_for
from tests.support.turns import OSLO, hermes_call, thought

pytestmark = pytest.mark.parametrize("api", APIS)
both_ways = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])

TURN = thought("I need the tool.") + "One moment.\n" + hermes_call() + "\n" + hermes_call('{"city": "Rome"}')


@pytest.fixture(scope="module")
def small():
    """A short context, whole calls and quick heartbeats; and no history but what a request holds."""
    with site_of("hermes", context_length=400, heartbeat=0.05, policy=Policy(calls="whole", history="render")) as site:
        yield site


@both_ways
def test_a_tool_loop_keeps_reasoning_text_and_parallel_calls(small, api, stream):
    body = request_for(api)
    first = small.play(TURN, "Both are sunny.", batch_size=3).read(api, body, stream=stream)
    assert (first.reasoning, first.text, first.finish) == ("I need the tool.", "One moment.", "tool_calls")
    assert [call.value for call in first.calls] == [{"city": "Oslo"}, {"city": "Rome"}]

    second = small.read(api, continued(api, body, first, ["rain", "sun"]), stream=stream)
    assert (second.text, second.finish) == ("Both are sunny.", "stop")
    assert re.search(re.escape(TURN) + ".*rain.*sun", small.prompts[1], re.DOTALL)


def continued(api, body, reading, results):
    pairs = [(call.id, result) for call, result in zip(reading.calls, results, strict=True)]
    if api == "responses":
        outputs = [{"type": "function_call_output", "call_id": id, "output": text} for id, text in pairs]
        return body | {"input": [{"role": "user", "content": body["input"]}, *reading.history, *outputs]}
    outputs = [{"role": "tool", "tool_call_id": id, "content": text} for id, text in pairs]
    if api == "messages":
        outputs = [
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": i, "content": t} for i, t in pairs]}
        ]
    return body | {"messages": [*body["messages"], *reading.history, *outputs]}


def test_a_next_turn_starts_with_the_very_ids_that_were_generated(hermes, api):
    sloppy = thought("Hm.") + '<tool_call>\n{"name":"get_weather","arguments":{"city":"Oslo"}}\n</tool_call>'
    body = request_for(api)
    hermes.read(api, continued(api, body, hermes.play(sloppy, "Rain.").read(api, body), ["rain"]))
    first, second = (request.prompt_ids for request in hermes.engine.requests)
    generated = first + hermes.model.encode(sloppy)
    assert second[: len(generated)] == generated


@both_ways
def test_every_event_fits_the_sdk_s_types(hermes, api, stream):
    for limit in (4096, 30, 3):
        assert assert_valid(api, hermes.play(TURN).post(api, request_for(api, max_tokens=limit, stream=stream)))


def test_usage_counts_the_prompt_the_output_and_the_reasoning(hermes, api):
    output = thought("One two three") + "Four"
    usage = hermes.play(output).post(api, request_for(api)).json["usage"]
    prompt, generated = len(hermes.engine.requests[0].prompt_ids), len(hermes.model.encode(output)) + 1
    assert usage.get("prompt_tokens", usage.get("input_tokens")) == prompt
    assert usage.get("completion_tokens", usage.get("output_tokens")) == generated
    details = usage.get("completion_tokens_details") or usage["output_tokens_details"]
    assert list(details.values()) == [len(hermes.model.encode("One two three\n</think>"))]


def test_hidden_reasoning_is_counted_but_never_sent(hermes, api):
    answer = hermes.play(thought("A secret.") + "Hello.").post(
        api, request_for(api, include_reasoning=False, stream=True)
    )
    assert b"secret" not in answer.body
    assert b"Hello" in answer.body


def test_sampling_options_reach_the_engine(hermes, api):
    options = {"temperature": 0.3, "top_p": 0.9, "top_k": 7, "seed": 5, "presence_penalty": 1, "max_tokens": 50}
    hermes.play("Hi.").read(api, request_for(api, logit_bias={"12": -100}, **options))
    sampling = hermes.engine.requests[0].sampling
    assert {name: getattr(sampling, name) for name in options} == options
    assert sampling.logit_bias == {12: -100}


def test_a_cut_call_stays_invalid_json(hermes, api):
    limit = len(hermes.model.encode(hermes_call().partition("slo")[0]))
    reading = hermes.play(hermes_call()).read(api, request_for(api, max_tokens=limit))
    (call,) = reading.calls
    assert (reading.finish, call.value) == ("length", None)
    assert OSLO.startswith(call.arguments)


@both_ways
def test_whole_calls_drop_a_cut_call_and_make_text_of_an_invalid_one(small, api, stream):
    output = hermes_call('{"city": Oslo]}') + hermes_call() + hermes_call('{"city": "A very long name indeed"}')
    limit = len(small.model.encode(output)) - 6
    reading = small.play(output).read(api, request_for(api, max_tokens=limit), stream=stream)
    assert [call.value for call in reading.calls] == [{"city": "Oslo"}]
    assert reading.text.startswith('get_weather({"city": Oslo')
    assert reading.finish == "length"


def test_heartbeats_fill_the_silence_of_a_held_call(small, api):
    answer = small.play(hermes_call(), delay=0.01).post(api, request_for(api, stream=True))
    beat = {"chat": b": keep-alive", "responses": b"event: response.in_progress", "messages": b"event: ping"}[api]
    assert answer.body.count(beat) >= 2
    assert not read_stream(api, answer.body).faults


@both_ways
def test_context_overflow_takes_the_form_that_makes_agents_compact(small, api, stream):
    answer = small.post(api, request_for(api, "word " * 500, stream=stream))
    error = answer.json["error"]
    assert (answer.status, error["code"]) == (400, "context_length_exceeded")
    assert re.fullmatch(r"prompt is too long: \d+ tokens > 400 maximum", error["message"])


def test_a_reply_may_use_all_the_context_that_is_left_and_no_more(small, api):
    reading = small.play("word " * 500).read(api, request_for(api, max_tokens=10**9), stream=False)
    assert reading.finish == "length"
    assert reading.output_tokens + len(small.engine.requests[0].prompt_ids) == 400


@both_ways
def test_a_client_that_disconnects_stops_the_engine(hermes, api, stream):
    engine = hermes.play("word " * 5000, delay=0.01).engine
    connection = http.client.HTTPConnection(hermes.url.removeprefix("http://"))
    connection.request("POST", PATHS[api], json.dumps(request_for(api, stream=stream)))
    wait_for(lambda: engine.running)
    connection.close()
    wait_for(lambda: engine.cancelled and not engine.running)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": None}, "model"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"stream": "yes"}, "stream"),
        ({"tools": {}}, "tools"),
        ({"tools": [{"description": "no name"}]}, "tools[0].name"),
        ({"tools": [{"name": "f", "parameters": []}]}, "tools[0].parameters"),
        ({"tools": [{"name": "f"}, {"name": "f", "description": "another"}]}, "tools"),
        ({"tools": [{"name": "f", "strict": True, "parameters": {"type": "nothing"}}]}, "tools[0].parameters"),
        ({"tool_choice": 7}, "tool_choice"),
        ({"logit_bias": {"word": 1}}, "logit_bias"),
        ({"guided_regex": "a+"}, "guided_regex"),
        ({"messages": [], "input": []}, ("messages", "input")),
        ({"messages": [{"role": "wizard"}], "input": [{"role": "wizard"}]}, ("messages[0].role", "input[0].role")),
    ],
)
def test_a_bad_request_gets_the_api_s_own_error_and_names_the_field(hermes, api, change, named):
    answer = hermes.post(api, request_for(api) | change)
    assert answer.status == 400
    assert not read_error(api, answer.body).faults
    assert answer.json["error"]["message"].startswith(named)


@pytest.mark.parametrize("data", [b"", b"{", b"[]", b'{"a": NaN}', b'{"a": "\xff"}', b"[" * 100_000])
def test_a_body_that_is_no_json_object_is_refused(hermes, api, data):
    answer = hermes.post(api, data)
    assert answer.status == 400
    assert "request body" in answer.json["error"]["message"]


def test_an_image_from_the_user_is_refused(hermes, api):
    kind = {"chat": "image_url", "responses": "input_image", "messages": "image"}[api]
    messages = [{"role": "user", "content": [{"type": "text", "text": "See?"}, {"type": kind}]}]
    answer = hermes.post(api, request_for(api) | {"input" if api == "responses" else "messages": messages})
    assert answer.status == 400
    assert answer.json["error"]["message"].endswith(
        "[0].content[1].type: cannot show the model an image: this model reads only text"
    )


def test_sloppy_json_is_read(hermes, api):
    nulls = dict.fromkeys(["temperature", "tool_choice", "stop", "metadata", "stream", "reasoning", "text", "thinking"])
    text = json.dumps(request_for(api, "Half \ud83d an emoji", tools=[WEATHER | {"strict": None}], unknown=1, **nulls))
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert hermes.play("Hi.").post(api, text.encode(encoding)).status == 200
        assert "Half \ufffd an emoji" in hermes.prompts[0]
