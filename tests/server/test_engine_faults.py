"""Faults of engines on real sockets, as the clients of each API see them."""

import asyncio
import gc
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from descant import Model
from descant.engines import EngineOptions, open_engine
from descant.engines.embedded.convert import converted
from descant.server import serving
from tests.engines.tiny_llama import tiny_llama
from tests.server.pipeline import model_in
from tests.server.support import (
    CALL,
    HELLO,
    connect,
    failure_in,
    fake_engine,
    front_of,
    metrics_of,
    raw_post,
    read_past,
)
from tests.support.fake_engines import EARLY_FAULTS, LATE_FAULTS
from tests.support.server import APIS, PATHS, Answer, Client, request_for, wait_for

SILENT = ("hangs", "hangs_after_headers", "stalls")
every_api = pytest.mark.parametrize("api", APIS)
both_ways = pytest.mark.parametrize("stream", [True, False])


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    with front_of(fake_engine(), store=str(tmp_path_factory.mktemp("store") / "db")) as front:
        yield front


@pytest.fixture
def front(patient):
    patient.fake.heal()
    patient.fake.play([HELLO])
    return patient


@every_api
@both_ways
@pytest.mark.parametrize("fault", [fault for fault in EARLY_FAULTS + LATE_FAULTS if fault not in SILENT])
def test_a_fault_is_an_error_and_the_next_request_works(front, api, stream, fault):
    front.fake.play([CALL])
    front.fake.fail(fault, times=2)
    sent = len(front.fake.bodies)
    answer = front.post(api, request_for(api, stream=stream))
    assert "engine" in failure_in(api, answer)
    # A stream begins with its first tokens, unless the fault arrives together with them.
    assert answer.status in ((200, 502) if stream and fault in LATE_FAULTS else (503 if fault == "busy" else 502,))
    assert len(front.fake.bodies) - sent == (2 if fault in ("busy", "dies_after_headers") else 1)
    front.fake.heal()
    assert front.read(api, request_for(api), stream=stream).calls[0].value == {"city": "Oslo"}


@every_api
@both_ways
@pytest.mark.parametrize("fault", ["rejects", "rejects_in_stream"])
def test_an_engines_refusal_is_a_400_with_its_cause(front, api, stream, fault):
    front.fake.fail(fault)
    answer = front.post(api, request_for(api, stream=stream))
    assert answer.status == 400
    assert answer.json["error"]["message"].startswith("the engine refused the request: cannot serve")


@pytest.mark.parametrize("fault", SILENT)
def test_a_silent_engine_is_an_error_and_is_told_to_stop(fault):
    options = EngineOptions(first_token_timeout=0.5, token_timeout=0.5)
    cases = [(api, stream) for api in APIS for stream in (True, False)]
    with front_of(fake_engine(), options=options) as front, ThreadPoolExecutor(len(cases)) as threads:
        front.fake.fail(fault, times=len(cases))
        answers = threads.map(lambda case: front.post(case[0], request_for(case[0], stream=case[1])), cases)
        for (api, _), answer in zip(cases, answers, strict=True):
            assert "no progress" in failure_in(api, answer)
        front.fake.wait_until_idle()
        assert front.read("chat", request_for("chat")).text == HELLO


@every_api
@pytest.mark.parametrize("fault", ["busy", "dies_after_headers"])
def test_a_fault_before_the_first_token_is_retried_unseen(front, api, fault):
    front.fake.fail(fault)
    assert front.read(api, request_for(api)).text == HELLO


@every_api
@both_ways
def test_an_engine_that_is_gone_is_an_error_until_it_returns(front, api, stream):
    front.fake.stop()
    try:
        assert "cannot connect" in failure_in(api, front.post(api, request_for(api, stream=stream)))
        assert front.send("GET", "/health").status == 503
    finally:
        front.fake.start()
    assert front.read(api, request_for(api)).text == HELLO
    assert front.send("GET", "/health").status == 200


@pytest.mark.parametrize("fault", ["refuses", "dies"])
def test_a_background_response_reads_as_failed(front, fault):
    front.fake.fail(fault)
    answer = front.post("responses", request_for("responses", stream=True, background=True))
    assert "engine" in failure_in("responses", answer)
    assert front.send("GET", f"/v1/responses/{answer.events[0]['response']['id']}").json["status"] == "failed"


def test_one_failed_choice_fails_the_request_and_stops_the_others(front):
    front.fake.fail("stalls", times=2)
    front.fake.fail("dies")
    assert "engine" in failure_in("chat", front.post("chat", request_for("chat", n=3, stream=True)))
    front.fake.wait_until_idle()


def _tasks_and_sockets():
    tasks = [item for item in gc.get_objects() if type(item) is asyncio.Task and not item.done()]
    return len(tasks), len(list(Path("/dev/fd").iterdir()))


def test_disconnects_leak_no_task_connection_or_slot():
    with front_of(fake_engine()) as front:
        before = _tasks_and_sockets()
        bodies = [(api, request_for(api, stream=stream)) for api in APIS for stream in (True, False)]
        for fault in SILENT:
            for api, body in [*bodies, ("chat", request_for("chat", n=3))]:
                front.fake.fail(fault, times=body.get("n", 1))
                with connect(front) as connection:
                    connection.sendall(raw_post(PATHS[api], body))
                    wait_for(lambda body=body: front.fake.running == body.get("n", 1))
                front.fake.wait_until_idle()
        for api, body in bodies:
            for cut in (10, -10, None):
                with connect(front) as connection:
                    connection.sendall(raw_post(PATHS[api], body)[:cut])
        wait_for(lambda: not metrics_of(front)("requests_running"))
        wait_for(lambda: all(now <= then for now, then in zip(_tasks_and_sockets(), before, strict=True)))
        assert metrics_of(front)("requests_total", error="abandoned") >= 3 * 7


def test_conversations_spread_stay_on_their_engine_and_leave_a_dead_one():
    def engine_of(number, api, *later):
        """Which engine a turn of conversation `number` goes to."""
        counts, turns = (
            [len(fake.bodies) for fake in front.fakes],
            [{"role": "user", "content": f"Topic {number}"}, *later],
        )
        assert front.read(api, request_for(api) | {"messages": turns, "input": turns}).text == HELLO
        return next(i for i, fake in enumerate(front.fakes) if len(fake.bodies) > counts[i])

    later = [{"role": "assistant", "content": HELLO}, {"role": "user", "content": "Go on."}]
    with front_of(fake_engine(), fake_engine(), fake_engine()) as front:
        first = [engine_of(number, APIS[number % 3]) for number in range(24)]
        assert len(set(first)) > 1
        assert [engine_of(number, APIS[number % 3], *later) for number in range(24)] == first
        front.fakes[dead := first[0]].stop()
        moved = [engine_of(number, APIS[number % 3], *later) for number in range(24)]
        front.fakes[dead].start()
        assert all(now == then if then != dead else now != dead for now, then in zip(moved, first, strict=True))
        assert front.send("GET", "/health").status == 200


@pytest.mark.parametrize("ending", ["/", "/v1", "/v1/"])
def test_an_engine_url_may_end_in_a_slash_or_v1(ending):
    with fake_engine() as fake:
        engine = open_engine("vllm", model="served", urls=[fake.url + ending])
        with serving(model_in("hermes"), engine) as url:
            assert Client(url).read("chat", request_for("chat")).text == HELLO


def test_the_embedded_engine_is_restarted_after_a_crash(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = tiny_llama(tmp_path / "tiny")
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}assistant: "
    Path(folder, "tokenizer_config.json").write_text(json.dumps({"chat_template": template, "eos_token": "<|im_end|>"}))
    engine = open_engine("embedded", model=str(converted(folder)), options=EngineOptions(threads=1))
    asking = partial(request_for, tools=(), logit_bias={str(ord("z")): 100})
    with serving(Model.load(folder), engine) as url:
        client = Client(url)
        for api in APIS:
            with client.open("POST", PATHS[api], asking(api, stream=True, max_tokens=30000)) as response:
                begun = read_past(response, b'"z')
                engine.process.kill()
                assert "engine" in failure_in(api, Answer(200, {}, begun + response.read()))
            assert client.read(api, asking(api, max_tokens=3)).text == "zzz"
