"""No schema or grammar holds up the server, however much it costs to compile or to apply."""

import asyncio
import json
import os
import signal
import time

import pytest

from descant.core import apart as helpers
from descant.core.apart import TooCostlyError, apart, one_allowance
from descant.core.waits import UnwantedError, errand
from descant.grammar import validation
from descant.server import Policy
from tests.server.support import connect, raw_post, small_site
from tests.support.server import PATHS, WEATHER, request_for, site_of, wait_for
from tests.support.turns import hermes_call

SUMS = 'start: expr\nexpr: expr "+" expr | NUM\nNUM: /[0-9]+/'
CALCULATOR = {
    "type": "custom",
    "name": "calculate",
    "format": {"type": "grammar", "syntax": "lark", "definition": SUMS},
}
NAMES = {"properties": {f"p{n}": {"pattern": rf"^\p{{Lu}}[\p{{L}} '-]{{1,{100 + n}}}$"} for n in range(50)}}
PATTERNED = {"type": "object", "properties": {"city": {"pattern": "^O"}, "note": {"type": "string"}}}


def answer_format(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}


def calculating(terms):
    return hermes_call(json.dumps({"input": "+".join("1" * terms)}), "calculate")


@pytest.fixture
def little_time(monkeypatch):
    monkeypatch.setattr(helpers, "CPU_SECONDS", 0.2)


@pytest.fixture
def waits(monkeypatch):
    """For each wait for a helper, whether it blocked an event loop."""
    on_a_loop = []

    def watched(*arguments):
        on_a_loop.append(asyncio._get_running_loop() is not None)
        return apart(*arguments)

    monkeypatch.setattr(validation, "apart", watched)
    return on_a_loop


@pytest.mark.parametrize(
    ("api", "fields", "output"),
    [
        ("responses", {"tools": [CALCULATOR]}, calculating(5)),
        ("chat", answer_format(PATTERNED), '{"city": "Oslo"}'),
        ("chat", answer_format(PATTERNED) | {"stop": " end"}, '{"city": "Oslo"} end of it all'),
        ("chat", {"tools": [WEATHER | {"parameters": PATTERNED, "strict": True}]}, hermes_call()),
        ("chat", {"tools": [WEATHER | {"parameters": PATTERNED}]}, hermes_call(json.dumps({"note": "so " * 100}))),
        ("chat", answer_format({"description": "d" * 15_000}), json.dumps("long " * 1500)),
    ],
    ids=["grammar", "answer", "stop_string", "strict", "beginning", "long_value"],
)
def test_the_event_loop_never_waits_for_a_check(waits, api, fields, output):
    body = {"model": "m", "input": "Add."} | fields if api == "responses" else request_for(api, **fields)
    body["stream"] = True
    with site_of("hermes", policy=Policy(call_checks="retry")) as site:
        for _ in range(2):  # the second time, the parser knows the tokens
            assert site.play(output).read(api, body).finish in ("stop", "tool_calls")
    assert waits
    assert not any(waits)


def test_an_ordinary_tool_needs_no_helper(hermes, waits):
    reading = hermes.play(hermes_call()).read("chat", request_for("chat", tools=[WEATHER | {"strict": True}]))
    assert (reading.finish, waits) == ("tool_calls", [])


def test_a_schema_that_costs_too_much_is_refused(hermes, little_time):
    answer = hermes.play("{}").post("chat", request_for("chat", **answer_format(NAMES)))
    assert (answer.status, answer.json["error"]["param"]) == (400, "response_format")
    assert "more than 0.2 seconds of CPU time" in answer.json["error"]["message"]


def test_an_input_that_costs_too_much_to_check_is_never_passed_as_good(hermes, little_time):
    answer = hermes.play(calculating(900)).post("responses", {"model": "m", "input": "Add.", "tools": [CALCULATOR]})
    assert (answer.status, answer.json["error"]["code"]) == (502, "invalid_model_output")
    assert "cannot be checked" in answer.json["error"]["message"]


def test_calls_can_share_their_time(little_time):
    with pytest.raises(TooCostlyError, match="CPU time"), one_allowance():
        for _ in range(1000):
            apart(sum, range(1_000_000))
    assert apart(sum, range(4)) == 6


def test_memory_is_limited():
    with pytest.raises(TooCostlyError, match="1024 MiB of memory"):
        apart(bytearray, 2 << 30)


def test_a_helper_is_kept_and_one_that_has_gone_is_replaced():
    helper = apart(os.getpid)
    with pytest.raises(ValueError, match="invalid literal"):
        apart(int, "x")
    assert apart(os.getpid) == helper != os.getpid()
    os.kill(helper, signal.SIGKILL)
    assert apart(os.getpid) != helper


def test_a_helper_is_ended_when_nobody_wants_its_result():
    wanted = iter([True, True, False])
    with pytest.raises(UnwantedError):
        errand(lambda: next(wanted)).run(apart, time.sleep, 3600)
    assert apart(abs, -1) == 1


@pytest.mark.parametrize("phase", ["schema", "check"])
def test_a_client_that_leaves_frees_its_helper(monkeypatch, phase):
    outcomes = []

    def endless(*arguments):
        if phase == "check" and arguments[0] is not validation._value_problem:
            return apart(*arguments)
        outcomes.append("begun")
        try:
            apart(time.sleep, 3600)
        finally:
            outcomes.append("ended")

    monkeypatch.setattr(validation, "apart", endless)
    schema = PATTERNED | {"title": f"not cached for the {phase}"}
    with small_site() as site:
        with connect(site.play('{"city": "Oslo"}')) as connection:
            connection.sendall(raw_post(PATHS["chat"], request_for("chat", tools=(), **answer_format(schema))))
            wait_for(lambda: outcomes)
        wait_for(lambda: outcomes == ["begun", "ended"])
