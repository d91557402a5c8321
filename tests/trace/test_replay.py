"""Whatever a real server did, its trace does again: at any batching, and down to the ids and times in the stream."""

import json

import pytest

from descant.api.wire import encode
from descant.config import Policy
from descant.engines import Batch, EngineInfo
from descant.errors import EngineError
from descant.server import serving
from descant.trace.page.frames import wire_of
from descant.trace.replay_file import replay_file
from descant.trace.report import report
from tests.detect.invented import JSON, NAME, invent
from tests.support import templates
from tests.support.server import APIS, PATHS, WEATHER, model_of, request_for, settings_for_tests
from tests.support.small_models import small_model
from tests.trace.recording import CALL, Studio, studio_of

FULL = f"<think>\nÜber 東京 🦜\n</think>\n\nOne moment.\n{CALL}\n{CALL}"


def reproduced(path, answer=None):
    """The replay at the recorded batching, after checking the others and the stream that the client got."""
    for size in (1, 2, 7, range(1, 9), "all"):
        assert replay_file(path, batch_size=size).differences == []
    replay = replay_file(path)
    assert replay.differences == []
    assert replay.error == replay.trace.error
    if answer:
        stream = "".join(f"{frame}\n\n" for frame in wire_of(replay.rerun, replay.error).frames)
        assert stream == answer.body.decode()
    return replay


def streamed(studio, api, **fields):
    answer, path = studio.record(api, request_for(api, stream=True, **fields))
    assert answer.status == 200, answer.body
    return reproduced(path, answer)


def reply_of(replay, choice=0):
    outcome = replay.rerun.turns[choice].turn.outcome
    return outcome and outcome.reply


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("size", [1, range(1, 9)])
def test_a_turn_with_characters_split_between_tokens(studio, api, size):
    reply = reply_of(streamed(studio.play(FULL, batch_size=size), api))
    assert (reply.reasoning, reply.content, len(reply.tool_calls)) == ("Über 東京 🦜", "One moment.", 2)


@pytest.mark.parametrize("api", APIS)
def test_a_reply_that_is_not_streamed(studio, api):
    answer, path = studio.play(FULL, batch_size=5).record(api, request_for(api))
    whole = wire_of(reproduced(path).rerun, None).whole
    assert encode(whole) == answer.body


def test_other_batching_is_really_used(studio):
    _, path = studio.play("abcdefg").record("chat", request_for("chat"))
    for size, expected in ((3, [0, 3, 3, 2]), ("all", [0, 8]), (None, [0] + [1] * 8)):
        moments = replay_file(path, batch_size=size).rerun.turns[0].moments
        assert [len(moment.step.batch.ids) for moment in moments] == expected


@pytest.mark.parametrize("api", APIS)
def test_a_token_limit_inside_a_call(studio, api):
    reply = reply_of(streamed(studio.play(CALL, batch_size=4), api, max_tokens=52))
    assert (reply.finish_reason, reply.tool_calls[0].status) == ("length", "truncated")


def test_a_stop_string(studio):
    replay = streamed(studio.play("one two three four", batch_size=6), "chat", stop=["two"])
    assert reply_of(replay).content == "one "
    assert "the client gets:\n  text\n    one \n" in report(replay)


def test_one_call_at_most(studio):
    replay = streamed(studio.play(FULL, batch_size=9), "chat", parallel_tool_calls=False)
    assert len(reply_of(replay).tool_calls) == 1


def test_log_probabilities(studio):
    answer, path = studio.play("é!", batch_size=2).record("chat", request_for("chat", stream=True, logprobs=True))
    assert b'"bytes":[195]' in answer.body
    reproduced(path, answer)


def test_several_choices(studio):
    _, path = studio.play("First.", CALL, "Third.", batch_size=3).record("chat", request_for("chat", n=3))
    replay = reproduced(path)
    assert sorted(reply_of(replay, choice).content for choice in range(3)) == ["", "First.", "Third."]


def test_the_servers_own_rules(tmp_path):
    policy = Policy(calls="whole", strict_tools=True, thinking_budget=6)
    model = small_model(templates.HERMES)
    with studio_of(model, tmp_path, policy=policy, reasoning_field="reasoning_content") as studio:
        replay = streamed(studio.play("<think>\nabcdefghjklmnop", CALL, batch_size=4), "chat")
    reply = reply_of(replay)
    assert (reply.reasoning, len(reply.tool_calls)) == ("abcdef", 1)
    forced = [moment.step.batch.ids for moment in replay.rerun.turns[0].moments if moment.step.forced]
    assert "</think>" in model.tokens.decode(forced[-1])


def test_a_model_that_keeps_reopening_its_reasoning(tmp_path):
    thought = "<|channel|>analysis<|message|>one two three four five six"
    with studio_of(model_of("harmony"), tmp_path, policy=Policy(thinking_budget=2)) as studio:
        replay = streamed(studio.play(thought, f"<|end|><|start|>assistant{thought}"), "responses")
    assert "keeps reopening" in replay.error.message


def test_a_call_that_descant_began(tmp_path):
    class Unconstrained(Studio):
        async def start(self, tokens, encode):
            return EngineInfo("plain", None, None, (await super().start(tokens, encode)).sampling)

    studio = Unconstrained(small_model(templates.HERMES), tmp_path)
    with serving(studio.model, studio, **settings_for_tests(record=tmp_path)) as studio.url:
        choice = {"type": "function", "function": {"name": "get_weather"}}
        replay = streamed(studio.play('"city": "Oslo"}}\n</tool_call>'), "chat", tool_choice=choice)
    begun = studio.model.tokens.decode(replay.trace.generation.choices[0].batches[0].ids)
    assert begun == '<tool_call>\n{"name": "get_weather", "arguments": {'
    assert json.loads(reply_of(replay).tool_calls[0].arguments) == {"city": "Oslo"}


def test_tools_and_input_that_come_from_the_store(studio):
    patch = {"type": "custom", "name": "patch"}
    space = {"type": "namespace", "name": "sky", "tools": [{"type": "function"} | WEATHER]}
    items = [{"type": "additional_tools", "tools": [patch, space]}, {"role": "user", "content": "Go."}]
    first = studio.play("<think>\nSo.\n</think>\n\nReady.").post("responses", {"model": "m", "input": items}).json
    custom = '<tool_call>\n{"name": "patch", "arguments": {"input": "a\\nb"}}\n</tool_call>'
    studio.play(custom + CALL.replace("get_weather", "sky__get_weather"), batch_size=3)
    body = {"model": "m", "previous_response_id": first["id"], "stream": True}
    answer, path = studio.record("responses", body | {"input": [{"id": first["output"][-1]["id"]}]})
    assert b'"custom_tool_call"' in answer.body
    assert b'"namespace":"sky"' in answer.body
    reproduced(path, answer)


def test_a_background_response(studio):
    answer, path = studio.play(FULL).record("responses", request_for("responses", background=True, stream=True))
    reproduced(path, answer)


def test_a_learned_format(tmp_path):
    template = invent(f"<|ask|>{NAME}<|with|>{JSON}<|done|>")
    with studio_of(small_model(template), tmp_path) as studio:
        replay = streamed(studio.play('<ponder>So.</ponder><|ask|>get_weather<|with|>{"city": "Å"}<|done|>'), "chat")
        assert replay.rerun.format == studio.model.format
    assert (reply_of(replay).reasoning, reply_of(replay).tool_calls[0].arguments) == ("So.", '{"city": "Å"}')


def test_a_sentencepiece_vocabulary_and_a_prompt_that_opens_reasoning(tmp_path):
    call = "<tool_call>\n<function=get_weather>\n<parameter=city>\nSan José\n</parameter>\n</function>\n</tool_call>"
    with studio_of(small_model(templates.QWEN_XML, "sentencepiece"), tmp_path) as studio:
        reply = reply_of(streamed(studio.play(f"So 🦜.\n</think>\n\n{call}", batch_size=3), "messages"))
    assert reply.reasoning.strip() == "So 🦜."
    assert json.loads(reply.tool_calls[0].arguments) == {"city": "San José"}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("size", [1, 30, "all"])
def test_output_that_breaks_a_guarantee(studio, api, size):
    studio.play(f"Now.\n{CALL.replace('city', 'town')}\nAnd more.", batch_size=size)
    replay = streamed(studio, api, tools=[WEATHER | {"strict": True}])
    assert replay.error.code == "invalid_model_output"


@pytest.mark.parametrize("api", APIS)
def test_an_engine_that_fails_inside_a_call(studio, api, monkeypatch):
    async def generate(request):
        yield Batch([])
        yield Batch([*studio.model.encode(CALL[:-18]), 10**6])
        raise EngineError("out of memory")

    monkeypatch.setattr(studio, "generate", generate)
    text = report(streamed(studio, api))
    assert 'call get_weather: unfinished\n  {"city": "Os\ufffd\n! the turn broke off inside this call\n' in text
    assert "! The client got its start, and never its end.\nfinish: none\n" in text
    assert "error: 502 engine_error: out of memory" in text


def test_a_client_that_leaves(studio):
    studio.play("word " * 2000, delay=0.005)
    with studio.open("POST", PATHS["chat"], request_for("chat", stream=True)) as response:
        while b'"content":"d"' not in response.readline():
            pass
    replay = reproduced(studio.trace_of(response.headers["x-request-id"]))
    assert (replay.error.code, reply_of(replay)) == ("abandoned", None)
    assert replay.trace.generation.choices[0].events[0].text.startswith("word")


def test_a_refused_request(studio):
    _, path = studio.record("chat", request_for("chat", n=0))
    replay = reproduced(path)
    assert (replay.trace.status, replay.error.param, replay.trace.request.body["n"]) == (400, "n", 0)
    assert "refused before it reached the engine" in report(replay)


def test_a_terminal_gets_no_escape_codes(studio):
    assert "a\\x1b[2Jb" in report(streamed(studio.play("a\x1b[2Jb"), "chat"))
