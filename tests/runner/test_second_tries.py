"""A bad call that the client has not seen is written again."""

import json
from types import SimpleNamespace

import pytest

from descant import collect
from descant.config import Policy
from descant.core.conversation import Sampling, Tool
from descant.core.packed_ids import PackedIds
from descant.engines import Batch, Ending, EngineInfo
from descant.prompt.rendered import PackedPrompt
from descant.runner import Turn, second_try
from descant.runner.steering import Steering
from descant.trace.page.frames import wire_of
from descant.trace.replay_file import replay_file
from descant.trace.report import report
from tests.grammar.judges import Llguidance, request
from tests.parse.outputs import CALL, TOOLS
from tests.parse.turns import FAMILIES, calls_of
from tests.server.pipeline import model_in
from tests.support.server import APIS, BATCH_SIZES, WEATHER, request_for
from tests.support.turns import hermes_call, thought
from tests.trace.recording import studio_of

OSLO = hermes_call()
ROME = hermes_call('{"city": "Rome"}')
NUMBERED = hermes_call('{"city": 7}')
LEAD = {"reasoning": "Hm.", "text": "So."}
LONG = "word " * 100


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with studio_of(model_in("hermes"), tmp_path_factory.mktemp("traces"), policy=Policy(call_checks="retry")) as site:
        yield site


def cities(reading):
    return [call.value and call.value.get("city") for call in reading.calls]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("bad", [NUMBERED, hermes_call('{"city": Oslo}'), hermes_call(name="GetWeather")])
def test_the_client_sees_only_the_second_try(site, api, bad):
    for batch_size in BATCH_SIZES:
        site.play(f"{thought('Hm.')}So.\n{bad}", ROME, batch_size=batch_size)
        reading = site.read(api, request_for(api))
        assert (reading.reasoning.strip(), reading.text, cities(reading)) == ("Hm.", "So.", ["Rome"])
        assert site.prompts[1] == f"{site.prompts[0]}{thought('Hm.')}So."


def test_calls_before_the_bad_one_are_kept(site):
    site.play(f"{OSLO}\n{NUMBERED}\n{OSLO}", ROME)
    assert cities(site.read("chat", request_for("chat"))) == ["Oslo", "Rome"]
    assert site.prompts[1] == f"{site.prompts[0]}{OSLO}\n"


def test_usage_counts_the_output_of_both_tries_and_the_prompt_once(site):
    usage = site.play(NUMBERED, ROME).post("chat", request_for("chat", max_tokens=500)).json["usage"]
    first, second = site.engine.requests
    spent = len(site.model.encode(NUMBERED))
    assert second.sampling.max_tokens == 500 - spent
    assert usage["completion_tokens"] == spent + len(site.model.encode(ROME)) + 1
    assert usage["prompt_tokens"] == len(first.prompt_ids)


@pytest.mark.parametrize("name", ["launch_rocket", "set_weather"])
def test_a_tool_that_does_not_exist_is_not_turned_into_one_that_does(site, name):
    reading = site.play(hermes_call(name=name), "I cannot.").read("chat", request_for("chat"))
    assert (reading.text, reading.calls) == ("I cannot.", [])
    assert f"the tool {name} is not available" in site.prompts[1]
    assert site.engine.requests[1].constraint is None


def test_a_value_out_of_bounds_is_not_bent_to_fit(site):
    pay = {"name": "pay", "parameters": {"properties": {"dollars": {"type": "integer", "maximum": 100}}}}
    site.play(hermes_call('{"dollars": 500}', "pay"), "The limit is 100.")
    reading = site.read("chat", request_for("chat", tools=[pay]))
    assert (reading.text, reading.calls) == ("The limit is 100.", [])
    assert "500 is greater than the maximum of 100" in site.prompts[1]

    conversation = second_try.with_a_call_required(request([Tool(**pay)]))
    judge = Llguidance(FAMILIES["hermes"].format)
    assert judge.accepts(conversation, hermes_call('{"dollars": 500}', "pay"), "answer")
    assert not judge.accepts(conversation, hermes_call('{"dollars": "500"}', "pay"), "answer")


def test_a_call_that_is_bad_before_its_long_string_is_held(site):
    site.play(hermes_call(json.dumps({"city": 7, "note": LONG})), ROME)
    assert cities(site.read("chat", request_for("chat"))) == ["Rome"]


def test_a_broken_call_to_an_unknown_tool_after_a_good_one_is_passed_on(site):
    reading = site.play(OSLO + hermes_call("{oops}", "launch_rocket")).read("chat", request_for("chat"))
    assert ([call.name for call in reading.calls], len(site.prompts)) == (["get_weather", "launch_rocket"], 1)


@pytest.mark.parametrize(
    ("schema", "written", "received"),
    [
        ({"type": "string", "nullable": True}, None, {"a": None}),
        ({"type": "string"}, None, {}),
        ({"type": "string", "format": "uri"}, "https://example.org/Köln", {"a": "https://example.org/Köln"}),
    ],
)
def test_the_model_is_not_made_to_invent_a_value(site, schema, written, received):
    parameters = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"a": schema}}
    body = request_for("chat", tools=[WEATHER | {"parameters": parameters}])
    (call,) = site.play(hermes_call(json.dumps({"a": written}))).read("chat", body).calls
    assert (call.value, len(site.prompts)) == (received, 1)


def test_a_message_that_is_not_streamed_fails_once_no_try_is_left(site):
    answer = site.play(NUMBERED).post("messages", request_for("messages"))
    assert (answer.status, b"breaks its schema: at /city" in answer.body) == (502, True)


def test_after_the_last_try_the_call_is_openly_broken(site):
    reading = site.play(NUMBERED).read("chat", request_for("chat"))
    assert [call.arguments for call in reading.calls] == ['{"city": 7']
    assert len(site.prompts) == second_try.MOST_TRIES


def test_a_strict_call_gets_a_second_try_instead_of_an_error(site):
    body = request_for("chat", tools=[WEATHER | {"strict": True}])
    assert cities(site.play(NUMBERED, ROME).read("chat", body)) == ["Rome"]


def test_a_long_string_streams_and_its_call_cannot_be_taken_back(site):
    good = hermes_call(json.dumps({"city": LONG}))
    assert len(site.play(good).post("chat", request_for("chat", stream=True)).events) > len(LONG) / 2
    assert cities(site.play(good).read("chat", request_for("chat"))) == [LONG]

    bad = good.replace("city", "town")
    assert cities(site.play(bad, ROME).read("chat", request_for("chat"))) == [None]
    assert cities(site.play(bad, ROME).read("chat", request_for("chat"), stream=False)) == ["Rome"]


def test_the_metrics_and_the_trace_show_it(site):
    answer, path = site.play(f"So.\n{NUMBERED}", ROME, batch_size=5).record("chat", request_for("chat", stream=True))
    assert b'descant_second_tries_total{cause="type",' in site.send("GET", "/metrics").body
    assert b'descant_calls_total{model="small",status="invalid"}' in site.send("GET", "/metrics").body
    for batch_size in (None, 1, "all"):
        assert replay_file(path, batch_size=batch_size).differences == []
    replay = replay_file(path)
    assert "try 2 (type)" in report(replay)
    assert len(wire_of(replay.rerun, None).frames) == len(answer.events) + 1


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(("lead", "earlier"), [({}, []), (LEAD, []), (LEAD, [CALL])], ids=["bare", "led", "later"])
def test_every_spelling_goes_on_from_the_opening_under_a_grammar(name, lead, earlier):
    """What is kept, followed by the rest of a good turn, must be that turn. The grammar must allow that rest."""
    family = FAMILIES[name]
    if not family.spelling.parallel:
        earlier = []
    if family.format.text_after_calls:
        lead = lead | {"text": ""}
    judge = Llguidance(family.format)
    tools = TOOLS[:1]
    conversation = request(tools, call_checks="retry", sampling=Sampling(max_tokens=999))
    prompt = PackedPrompt(PackedIds(), tuple(tools), "turn", str)

    def turn_after(prompt, written, text):
        turn = Turn(conversation, prompt, family.format, judge.table, Policy())
        events = turn.write(written) + turn.feed(Batch(judge.encode(text), ending=Ending("stop")))
        return turn, collect(events)

    failed, seen = turn_after(prompt, [], family.turn(*earlier, ("wx", {"days": [1]}), **lead))
    assert calls_of(seen) == earlier
    prompt = second_try.up_to(failed.opening_of(failed.outcome.bad_call), prompt, failed.output_ids, judge.table)
    model = SimpleNamespace(format=family.format, tokens=judge.table, encode=judge.encode)
    steering = Steering(model, EngineInfo("test", None, "lark", frozenset()))
    required = second_try.with_a_call_required(conversation)
    steer = steering.at_call(required, prompt, opens_turn=not prompt.token_ids)

    good = family.turn(*earlier, CALL, **lead)
    kept = judge.table.decode(prompt.token_ids + steer.ids)
    assert good.startswith(kept)
    rest = good.removeprefix(kept)
    assert steer.constraint.source == judge.source(required, prompt.start)
    assert judge.accepts(required, rest, prompt.start), (kept, rest)
    _, again = turn_after(prompt, steer.ids, rest)
    assert (calls_of(again), again.content) == ([CALL], "")


def test_the_markup_level_holds_names_to_a_grammar_and_leaves_arguments_free():
    judge = Llguidance(FAMILIES["hermes"].format)
    conversation = request(TOOLS, call_checks="markup")
    assert judge.accepts(conversation, "No call.", after_calls=False)
    assert judge.accepts(conversation, hermes_call('{"days": "any"}', "wx"))
    assert not judge.accepts(conversation, hermes_call("{}", "other"))
    assert not judge.accepts(conversation, hermes_call("{}", "wx")[:-1])
