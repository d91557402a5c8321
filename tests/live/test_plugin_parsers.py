"""Descant's parser behind the makers' own routes. The output is a script, except where a test says otherwise."""

import pytest

from descant.check.rules import read_reply, read_stream
from tests.live.scripted import NAME, scripted_sglang, scripted_vllm
from tests.support.server import APIS, WEATHER, request_for
from tests.support.turns import xml_call

pytestmark = pytest.mark.live

FLAGS = ("--tool-call-parser", "descant", "--reasoning-parser=descant")
THOUGHT = "Two cities.\n</think>\n\n"
CALLS = f"{xml_call(city='東京 🦜')}\n{xml_call(city='00731')}"
SIZES = (1, 2, 3, 5, 8, 13, 1000)
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
NAMED = {
    "chat": {"type": "function", "function": {"name": "get_weather"}},
    "responses": {"type": "function", "name": "get_weather"},
    "messages": {"type": "tool", "name": "get_weather"},
}
ANY_OBJECT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object"}}}


def read(server, api, stream, **fields):
    """Faults in the engine's own encoding are not the parser's, so they are not looked at here."""
    answer = server.post(api, request_for(api, **{"model": NAME, "stream": stream, "max_tokens": 400} | fields))
    assert answer.status == 200, answer.body
    reading = (read_stream if stream else read_reply)(api, answer.body)
    assert reading.error is None
    return reading


@pytest.fixture(params=[True, False], ids=["stream", "whole"])
def stream(request):
    return request.param


class OnBothEngines:
    @pytest.mark.parametrize("api", APIS)
    def test_a_turn_is_the_same_at_any_batching(self, server, api, stream):
        for size in SIZES:
            server.will_write(f"{THOUGHT}One moment.\n\n{CALLS}", size)
            reading = read(server, api, stream)
            assert (reading.reasoning, reading.text) == ("Two cities.", "One moment."), size
            assert [call.value for call in reading.calls] == [{"city": "東京 🦜"}, {"city": "00731"}], size
            assert len({call.id for call in reading.calls}) == 2

    @pytest.mark.parametrize("api", APIS)
    def test_text_after_a_call_does_not_split_it(self, server, api, stream):
        for size in SIZES:
            server.will_write(f"{THOUGHT}{xml_call(city='Oslo')} Done.", size)
            reading = read(server, api, stream)
            assert ([call.value for call in reading.calls], reading.text.strip()) == ([{"city": "Oslo"}], "Done."), size

    def test_a_prompt_that_closes_the_reasoning_is_followed_by_text(self, server, stream):
        server.will_write("It is mild.")
        reading = read(server, "chat", stream, **NO_THINKING)
        assert (reading.reasoning, reading.text) == ("", "It is mild.")

    def test_a_request_without_tools_gets_its_reasoning_apart(self, server, stream):
        server.will_write(f"{THOUGHT}It is mild.")
        answer = server.post("chat", {"model": NAME, "messages": [{"role": "user", "content": "Hi"}], "stream": stream})
        reading = (read_stream if stream else read_reply)("chat", answer.body)
        assert (reading.reasoning, reading.text) == ("Two cities.", "It is mild.")

    @pytest.mark.parametrize("api", ["chat", "responses"])
    @pytest.mark.parametrize(("ending", "values"), [("stop", [{"city": "Oslo"}]), ("length", [])])
    def test_an_unfinished_call_is_completed_only_if_the_model_stopped(self, server, api, stream, ending, values):
        server.will_write(THOUGHT + xml_call(city="Oslo").partition("</function>")[0], 3, ending)
        assert [call.value for call in read(server, api, stream).calls if call.value is not None] == values

    @pytest.mark.parametrize("api", APIS)
    def test_a_named_call_is_read_in_the_model_s_own_format(self, server, api, stream):
        server.will_write(THOUGHT + xml_call(city="Oslo"), 3)
        reading = read(server, api, stream, tool_choice=NAMED[api])
        assert [(call.name, call.value) for call in reading.calls] == [("get_weather", {"city": "Oslo"})]

    def test_a_structured_answer_stays_text(self, server, stream):
        answer = '{"tag": "<think>"}'
        server.will_write(THOUGHT + answer, 3)
        assert read(server, "chat", stream, response_format=ANY_OBJECT).text == answer

    def test_a_forced_call_and_a_format_are_refused_together(self, server, stream):
        body = request_for("chat", model=NAME, stream=stream, tool_choice="required", response_format=ANY_OBJECT)
        assert server.post("chat", body).status == 400


class TestOnVllm(OnBothEngines):
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls):
        with scripted_vllm("plugin-parser-vllm", "--enable-auto-tool-choice", *FLAGS) as server:
            yield server

    def test_the_routes_stay_vllm_s(self, server):
        assert b"descant_" not in server.send("GET", "/metrics").body
        assert server.send("POST", "/v1/responses/input_tokens", request_for("responses")).status in (404, 405)

    def test_a_marker_in_ordinary_tokens_is_text(self, server, stream):
        spelled = server.model.tokens.spell(b"</think>")
        server.will_write([*server.model.encode("Say "), *spelled, *server.model.encode(" now.</think>Done.")])
        reading = read(server, "chat", stream)
        assert (reading.reasoning, reading.text) == ("Say </think> now.", "Done.")

    def test_a_stop_string_is_left_out(self, server, stream):
        server.will_write(f"{THOUGHT}One, two, three.", 4)
        assert read(server, "chat", stream, stop=[", th"]).text == "One, two"

    def test_reasoning_tokens_are_counted(self, server):
        server.will_write(f"{THOUGHT}It is mild.")
        usage = server.post("chat", request_for("chat", model=NAME)).json["usage"]
        assert 3 <= usage["completion_tokens_details"]["reasoning_tokens"] <= len(server.model.encode(THOUGHT))

    @pytest.mark.parametrize("api", ["chat", "responses"])
    def test_a_forced_call_gets_a_grammar_from_the_first_token(self, server, api):
        server.will_write(THOUGHT + CALLS)
        assert len(read(server, api, False, tool_choice="required").calls) == 2
        (request,) = server.requests
        assert "get_weather" in request["grammar"]
        assert request["reasoning_ended"]

    @pytest.mark.parametrize(("fields", "ended"), [({}, False), (NO_THINKING, True)])
    def test_a_client_s_grammar_waits_only_for_open_reasoning(self, server, fields, ended):
        server.will_write("{}")
        read(server, "chat", False, response_format=ANY_OBJECT, **fields)
        assert server.requests[0]["reasoning_ended"] is ended


class TestOnSglang(OnBothEngines):
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls):
        with scripted_sglang("plugin-parser-sglang", "--context-length=1024", *FLAGS) as server:
            yield server

    @pytest.mark.parametrize(("api", "stream"), [("chat", True), ("responses", False)])
    def test_the_model_itself_makes_a_forced_call(self, server, api, stream):
        server.will_use_the_model()
        city = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
        tool = WEATHER | {"strict": True, "parameters": city | {"additionalProperties": False}}
        fields = {"tool_choice": "required", "parallel_tool_calls": False, "temperature": 0, "max_tokens": 80}
        reading = read(server, api, stream, tools=[tool], **fields, **NO_THINKING)
        assert [(call.name, call.value) for call in reading.calls] == [("get_weather", {"city": "Oslo"})]

    def test_a_given_text_is_parsed(self, server):
        body = {"text": CALLS, "tool_call_parser": "descant", "tools": request_for("chat")["tools"]}
        calls = server.send("POST", "/parse_function_call", body).json["calls"]
        assert [call["name"] for call in calls] == ["get_weather"] * 2

    def test_calls_cannot_be_had_with_the_reasoning_left_in(self, server):
        answer = server.post("chat", request_for("chat", model=NAME, separate_reasoning=False))
        assert (answer.status, b"separate_reasoning" in answer.body) == (400, True)
