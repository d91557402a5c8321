"""Tokens that go straight from the engine's socket to the client's give the stream that the long way gives."""

import json

import numpy
import pytest

from descant.engines import open_engine
from descant.runner import Shortcut
from descant.server import serving
from tests.server.pipeline import model_in
from tests.server.support import connect, fake_engine, front_of, raw_post, read_to_end, small_site
from tests.support.server import APIS, PATHS, Client, request_for, wait_for
from tests.support.turns import hermes_call, thought

NOTE = "a {b} } " * 40
OUTPUT = thought("Let me think.") + "I will look, é東. Stop here." + hermes_call(json.dumps({"city": NOTE}))


@pytest.fixture(scope="module")
def front():
    with front_of(fake_engine([OUTPUT], delay=0.0002), heartbeat=0.004) as front:
        yield front


@pytest.fixture(scope="module")
def site():
    with small_site() as site:
        yield site.play(OUTPUT)


@pytest.fixture
def taken(monkeypatch):
    """For each batch that was offered, whether it took the shortcut."""
    verdicts, offer = [], Shortcut.offer
    monkeypatch.setattr(Shortcut, "offer", lambda *arguments: verdicts.append(offer(*arguments)) or verdicts[-1])
    return verdicts


def content(reading):
    return reading.reasoning, reading.text, [(call.name, call.value) for call in reading.calls], reading.finish


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [True, False])
def test_a_reply_is_the_same_and_heartbeats_keep_their_place(front, site, api, stream, taken):
    body = request_for(api, stream=stream)
    reading = front.read(api, body)
    assert content(reading) == content(site.read(api, body))
    assert reading.calls[0].value == {"city": NOTE}
    assert taken.count(True) > taken.count(False)


def test_a_stop_string_is_not_passed(front, taken):
    reading = front.read("chat", request_for("chat", stream=True, stop="Stop"))
    assert (reading.text, reading.calls) == ("I will look, é東. ", [])
    assert True in taken


def test_requests_that_follow_each_other_on_a_connection_stay_apart(front):
    body = request_for("chat", stream=True)
    with connect(front) as connection:
        connection.sendall(raw_post(PATHS["chat"], body) + raw_post(PATHS["chat"], body, "Connection: close"))
        data = read_to_end(connection)
    first, second, rest = data.split(b"\r\n0\r\n\r\n")
    assert first.endswith(b"data: [DONE]\n\n") and second.startswith(b"HTTP/1.1 200") and not rest


def test_a_client_that_falls_behind_closes_the_shortcut_and_loses_nothing(taken):
    text = "so " * 1500
    body = request_for("chat", stream=True, model="m" * 4000)  # every chunk repeats the name
    with front_of(fake_engine([text], delay=0.00001)) as front, connect(front, receive_buffer=4096) as connection:
        connection.sendall(raw_post(PATHS["chat"], body, "Connection: close"))
        front.fake.wait_until_idle()
        wait_for(lambda: taken[-1:] == [False] and True in taken)
        data = read_to_end(connection)
    events = [json.loads(line[6:]) for line in data.splitlines() if line.startswith(b"data: {")]
    assert "".join(event["choices"][0]["delta"].get("content", "") for event in events) == text


def test_an_engine_that_wraps_another_sees_lists_and_every_batch():
    class Wrapper:
        def __init__(self, engine):
            self.engine, self.prompts = engine, []

        def __getattr__(self, name):
            return getattr(self.engine, name)

        async def generate(self, request):
            self.prompts.append(request.prompt_ids)
            async for batch in self.engine.generate(request):
                batch.ids = list(numpy.array(batch.ids, dtype=int))
                yield batch

    with fake_engine(["Hello."]) as fake:
        wrapper = Wrapper(open_engine("vllm", model="served", urls=[fake.url]))
        with serving(model_in("hermes"), wrapper) as url:
            assert Client(url).read("chat", request_for("chat")).text == "Hello."
    assert list(map(type, wrapper.prompts)) == [list]
