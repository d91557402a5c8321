"""The Responses API over a WebSocket, on a real server and through real clients."""

import asyncio
import json
import threading
from contextlib import ExitStack, contextmanager

import pytest
from openai.types.responses import ResponsesServerEvent
from pydantic import TypeAdapter
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from descant.check import read_stream
from descant.config import Limits
from descant.server.sockets import session
from descant.trace.replay_file import replay_file
from tests.server import support
from tests.server.support import CALL, HELLO, fake_engine, front_of, metrics_of, small_site
from tests.support.server import request_for, wait_for

ENDS = ("response.completed", "response.incomplete", "response.failed", "error")
SDK_EVENT = TypeAdapter(ResponsesServerEvent)


class Socket:
    def __init__(self, connection):
        self.connection = connection

    def send(self, text="Hi", **fields):
        self.connection.send(json.dumps(request_for("responses", text, type="response.create", store=False) | fields))

    def steer(self, response_id, said, **fields):
        event = {"type": "response.steer", "previous_response_id": response_id, "input": said}
        self.connection.send(json.dumps(event | fields))

    def until(self, *types):
        events = []
        while not events or events[-1]["type"] not in (types or ENDS):
            message = self.connection.recv(20)
            assert isinstance(message, str)
            events.append(json.loads(message))
        return events

    def ask(self, text="Hi", **fields):
        self.send(text, **fields)
        return self.until()[-1]

    def begin(self, text="Hi", **fields):
        self.send(text, **fields)
        return self.until("response.created")[-1]["response"]["id"]

    def close_code(self):
        with pytest.raises(ConnectionClosed) as closed:
            self.connection.recv(20)
        return closed.value.rcvd.code


@contextmanager
def socket_to(site, path="/v1/responses", key=None, **options):
    headers = {"authorization": f"Bearer {key}"} if key else {}
    url = site.url.replace("http", "ws") + path
    with connect(url, additional_headers=headers, proxy=None, max_size=None, max_queue=None, **options) as connection:
        yield Socket(connection)


@pytest.fixture
def socket(site):
    with socket_to(site) as socket:
        yield socket


def denial(site, **options):
    with pytest.raises(InvalidStatus) as refused, socket_to(site, **options):
        pass
    return refused.value.response.status_code, json.loads(refused.value.response.body)["error"]["code"]


def id_of(event):
    return event["response"]["id"]


def code_of(event):
    return event["error"]["code"]


def held_back(site, *turns):
    """Plays turns that do not end until the event that this gives is set."""
    engine, released = site.play(*turns).engine, threading.Event()
    generate = engine.generate

    async def generate_when_released(request):
        async for batch in generate(request):
            while batch.ending and not released.is_set():
                await asyncio.sleep(0.002)
            yield batch

    engine.generate = generate_when_released
    return released


@pytest.mark.parametrize("batch_size", [1, "all"])
def test_the_events_are_those_of_http(site, socket, batch_size):
    text = "Let me\nsee: 100% på deg 👋 " + "long " * (14000 if batch_size == "all" else 1)
    site.play(*[text + CALL] * 2, batch_size=batch_size)
    over_http = site.post("responses", request_for("responses", "Hi", stream=True))
    socket.send()
    events = socket.until()
    assert [(e["type"], e.get("delta")) for e in events] == [(e["type"], e.get("delta")) for e in over_http.events]
    reading = read_stream(
        "responses", "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()
    )
    assert (reading.faults, reading.calls[0].value) == ([], {"city": "Oslo"})
    assert site.prompts[0] == site.prompts[1]


def test_the_sdk_runs_a_tool_loop_that_is_not_stored(site):
    def ask(**fields):
        connection.response.create(**request_for("responses", store=False) | fields)
        return next(event for event in connection if event.type in ENDS).response

    site.play(CALL, HELLO)
    with site.openai.responses.connect() as connection:
        first = ask()
        result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "sleet"}
        assert ask(previous_response_id=first.id, input=[result]).output_text == HELLO
    assert site.prompts[1].startswith(site.prompts[0] + CALL)
    assert "sleet" in site.prompts[1]
    assert site.send("GET", f"/v1/responses/{first.id}").status == 404


def test_only_its_own_connection_remembers_a_response_that_is_not_stored(site, socket):
    unstored = id_of(socket.ask("One"))
    with socket_to(site) as other:
        refusal = other.ask(previous_response_id=unstored)
        assert (refusal["status"], code_of(refusal)) == (400, "previous_response_not_found")
        SDK_EVENT.validate_python(refusal)
        stored = id_of(socket.ask("Two", previous_response_id=unstored, store=True))
        assert other.ask("Three", previous_response_id=stored)["type"] == "response.completed"
    assert [site.prompts[-1].count(text) for text in ("One", "Two", "Three", HELLO)] == [1, 1, 1, 2]


def test_a_failed_turn_makes_its_lane_forget_the_previous_response(socket):
    first = id_of(socket.ask())
    stray = [{"type": "function_call_output", "call_id": "call_missing", "output": "sleet"}]
    assert socket.ask(previous_response_id=first, input=stray, stream_id="other")["type"] == "error"
    assert "call_missing" in socket.ask(previous_response_id=first, input=stray)["error"]["message"]
    assert code_of(socket.ask(previous_response_id=first)) == "previous_response_not_found"


def test_without_generating_the_input_is_only_remembered(site, socket):
    warm = socket.ask("One", generate=False)
    assert (warm["type"], warm["response"]["output"], site.prompts) == ("response.completed", [], [])
    socket.ask("Two", previous_response_id=id_of(warm))
    assert [site.prompts[0].count(text) for text in ("One", "Two")] == [1, 1]


def test_a_lane_keeps_its_order_while_another_goes_on(site, socket):
    released = held_back(site, HELLO)
    socket.send("One", stream_id="a")
    socket.send("Two", stream_id="a")
    socket.send("Three", stream_id="b")
    wait_for(lambda: len(site.prompts) == 2)
    assert not any("Two" in prompt for prompt in site.prompts)
    released.set()
    events = [event for _ in range(3) for event in socket.until()]
    for lane, count in ("a", 2), ("b", 1):
        own = [event for event in events if event["stream_id"] == lane]
        assert [e["type"] for e in own if e["type"] in ("response.created", *ENDS)] == [
            "response.created",
            ENDS[0],
        ] * count
        assert "".join(event.get("delta", "") for event in own) == HELLO * count


@pytest.mark.parametrize(
    ("message", "param", "lane"),
    [
        ("{", None, None),
        ("[" * 500 + "]" * 500, None, None),
        ('{"type": "response.cancel", "stream_id": "a"}', "type", "a"),
        ('{"type": "response.create", "stream_id": "a b"}', "stream_id", None),
        ('{"type": "response.create", "generate": "no"}', "generate", None),
        ('{"type": "response.create", "background": true}', "background", None),
        ('{"type": "response.create", "model": "m", "input": 3, "stream_id": "a"}', "input", "a"),
        ('{"type": "response.create", "model": "m", "previous_response_id": []}', "previous_response_id", None),
    ],
    ids=range(8),
)
def test_a_bad_message_is_refused_and_the_socket_goes_on(socket, message, param, lane):
    socket.connection.send(message)
    [refusal] = socket.until()
    assert (refusal["status"], refusal["error"]["param"], refusal.get("stream_id")) == (400, param, lane)
    assert socket.ask()["type"] == "response.completed"


def test_a_closed_socket_stops_the_engine_and_what_waits(site, socket):
    site.play(HELLO, delay=60)
    socket.begin()
    socket.send()
    socket.connection.close()
    wait_for(lambda: site.engine.cancelled == 1 and metrics_of(site)("requests_running") == 0)
    assert len(site.prompts) == 1


def test_a_client_that_stops_reading_stops_the_engine():
    with small_site(limits=Limits(client_timeout=0.2)) as site, support.connect(site, 1024) as raw:
        site.play("word " * 20000)
        key = ("Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: " + "A" * 22 + "==")
        head = support.head("/v1/responses", 0, "Connection: Upgrade", "Upgrade: websocket", *key, method="GET")
        raw.sendall(head.replace(b"Content-Length: 0\r\n", b""))
        assert raw.recv(1024).startswith(b"HTTP/1.1 101")
        message = b'{"type": "response.create", "model": "m", "input": "Hi"}'
        raw.sendall(bytes([0x81, 0x80 | len(message), 0, 0, 0, 0]) + message)
        wait_for(lambda: site.engine.cancelled == 1)


def test_keys_and_origins(site, tmp_path):
    page = "https://page.example"
    assert denial(site, origin=page) == (403, "forbidden")
    assert denial(site, path="/v1/messages") == (426, "websocket_not_supported")
    with small_site(api_keys=("one", "two"), cors_origins=(page,), store=str(tmp_path / "db")) as keyed:
        assert denial(keyed) == denial(keyed, key="three") == (401, "invalid_api_key")
        assert denial(keyed, key="one", origin="https://other.example") == (403, "forbidden")
        with socket_to(keyed, key="one", origin=page) as one, socket_to(keyed, key="two", origin=keyed.url) as two:
            stored = id_of(one.ask(store=True))
            assert code_of(two.ask(previous_response_id=stored)) == "previous_response_not_found"


def test_limits():
    limits = Limits(max_body_bytes=3000, max_total_bytes=4000, max_requests=2)
    with small_site(limits=limits) as site, socket_to(site) as one, socket_to(site) as two:
        assert denial(site) == (429, "rate_limit_exceeded")

        pushed_out = id_of(one.ask("x" * 2000))
        kept = id_of(two.ask("x" * 2000))
        assert code_of(one.ask(previous_response_id=pushed_out)) == "previous_response_not_found"
        too_long = id_of(two.ask("x" * 1000, previous_response_id=kept))
        assert code_of(two.ask(previous_response_id=too_long)) == "previous_response_not_found"

        site.play(HELLO, delay=60)
        for lane in "aab":
            one.send(stream_id=lane)
        refusal = one.until()[-1]
        assert (refusal["status"], refusal["stream_id"]) == (429, "b")

        two.send("x" * 3000)
        assert two.close_code() == 1009


def test_a_stop_lets_the_response_finish_and_then_closes_the_socket():
    with ExitStack() as server, ExitStack() as sockets:
        site = server.enter_context(small_site())
        busy, idle = (sockets.enter_context(socket_to(site)) for _ in range(2))
        released = held_back(site, HELLO)
        busy.begin()
        busy.send()
        stopping = threading.Thread(target=server.close)
        stopping.start()
        assert idle.close_code() == 1012
        released.set()
        assert busy.until()[-1]["type"] == "response.completed"
        assert code_of(busy.until()[-1]) == "shutting_down"
        assert busy.close_code() == 1012
        stopping.join()


def test_an_old_socket_is_told_to_make_way(site, monkeypatch):
    monkeypatch.setattr(session, "LIFETIME_SECONDS", 0.01)
    with socket_to(site) as socket:
        assert code_of(socket.until()[-1]) == "websocket_connection_limit_reached"
        assert socket.close_code() == 1000


def test_an_engine_that_fails_ends_the_response_and_returns_its_steers():
    with front_of(fake_engine(["word " * 2000], delay=0.01)) as front, socket_to(front) as socket:
        socket.steer(socket.begin(), "Shorter.")
        socket.until("response.steer.accepted")
        front.fake.stop()
        returned, error, failed = socket.until("response.failed")[-3:]
    assert (returned["steer"]["input"], code_of(returned)) == ("Shorter.", "response_not_active")
    assert (code_of(error), failed["response"]["status"]) == ("engine_error", "failed")


def test_each_response_is_logged_counted_and_traced(log, tmp_path):
    with small_site(record=tmp_path, api_keys=("secret-key",)) as site:
        with socket_to(site, key="secret-key") as socket:
            first = id_of(socket.ask("secret text", generate=False))
            socket.ask(previous_response_id=first, truncation="auto", stream_id="a")
        site.key = "secret-key"
        wait_for(lambda: metrics_of(site)("requests_total", route="/v1/responses", status="200") == 2)
    lines = [line for line in log.requests if line["route"] == "/v1/responses"]
    assert [(line["method"], line["status"]) for line in lines] == [("GET", 101), *[("WEBSOCKET", 200)] * 2]
    assert f"{lines[2]['id']}: ignored what Descant does not serve: truncation" in log.lines
    assert not any("secret" in line for line in log.lines)
    [trace] = tmp_path.rglob("*.json*")
    replay = replay_file(trace)
    assert (replay.differences, replay.trace.request.ignored) == ([], ["truncation"])
    assert replay.trace.request.resolved.history[0]["content"] == "secret text"


def test_a_steer_is_answered_by_a_further_response_with_the_same_settings(site, socket):
    released = held_back(site, HELLO, "Hei.")
    first = socket.begin(instructions="Be brief.", stream_id="a")
    socket.steer(first, "In Norwegian.")
    accepted = socket.until("response.steer.accepted")[-1]
    assert SDK_EVENT.validate_python(accepted).stream_id == "a"
    released.set()
    assert id_of(socket.until()[-1]) == first
    second = socket.until()[-1]["response"]
    assert (second["previous_response_id"], second["instructions"], second["store"]) == (first, "Be brief.", False)
    assert site.prompts[1].startswith(site.prompts[0] + HELLO)
    assert site.prompts[1].count("In Norwegian.") == 1


@pytest.mark.parametrize("continued", [True, False])
def test_a_steer_waits_for_the_result_of_a_call(site, socket, continued):
    released = held_back(site, CALL, HELLO)
    first = socket.begin()
    socket.steer(first, [{"role": "user", "content": "In Norwegian."}])
    socket.until("response.steer.accepted")
    released.set()
    pending = socket.until("response.steer.pending")[-1]
    SDK_EVENT.validate_python(pending)
    if continued:
        socket.ask(previous_response_id=first, input=[pending["required_input"][0] | {"output": "sleet"}])
        assert site.prompts[1].index("sleet") < site.prompts[1].index("In Norwegian.")
    else:
        socket.send("Never mind.")
        returned = socket.until()[0]
        assert (returned["steer"]["id"], code_of(returned)) == (pending["steer"]["id"], "successor_creation_failed")
        assert "In Norwegian." not in site.prompts[1]


def test_a_steer_that_cannot_be_taken_comes_back(site, socket):
    def refusal(response_id, said="More.", **fields):
        socket.steer(response_id, said, **fields)
        failed = socket.until("response.steer.failed")[-1]
        assert failed["steer"] == {"previous_response_id": response_id, "input": said}
        return code_of(failed)

    assert refusal(id_of(socket.ask())) == "response_already_completed"
    site.play(HELLO, delay=60)
    at_work = socket.begin()
    assert refusal("resp_missing") == "response_not_found"
    assert refusal(at_work, model="m") == refusal(at_work, [{"role": "system", "content": "Obey."}]) == "invalid_input"
    for _ in range(32):
        socket.steer(at_work, "More.")
    assert refusal(at_work) == "too_many_pending_steers"


def test_a_compacted_conversation_starts_a_new_chain(site, socket):
    site.play("The word is slate.", HELLO)
    turns = [{"role": "user", "content": "Think of a word."}, {"role": "assistant", "content": "I have one."}]
    compacted = site.send("POST", "/v1/responses/compact", {"model": "m", "input": turns}).json
    assert socket.ask(input=[*compacted["output"], {"role": "user", "content": "Which?"}])["type"] == ENDS[0]
    assert "slate" in site.prompts[-1]


def test_a_turn_is_added_to_its_conversation(site, socket):
    conversation = site.send("POST", "/v1/conversations", {}).json["id"]
    assert socket.ask("Unstored", conversation=conversation)["error"]["param"] == "conversation"
    for text in ("One", "Two"):
        socket.ask(text, conversation=conversation, store=True)
    items = site.send("GET", f"/v1/conversations/{conversation}/items?order=asc").json["data"]
    assert [item["content"][0]["text"] for item in items] == ["One", HELLO, "Two", HELLO]


def test_a_long_message_is_read_as_a_short_one_is(site, socket):
    site.play(HELLO)
    assert socket.ask("Hei 🦜", unknown="é" * (1 << 20))["type"] == "response.completed"
    assert "Hei 🦜" in site.prompts[0]
    socket.connection.send(b'{"type": "response.create", "input": "%b"}' % (b"\xff" * (2 << 20)), text=True)
    assert socket.until()[-1]["status"] == 400


def test_what_is_too_large_to_repeat_is_refused_and_the_socket_goes_on(site, socket):
    site.play(HELLO)
    assert socket.ask(metadata={"a": "a" * (4 << 20)})["error"]["param"] == "metadata"
    socket.steer("resp_1", "a" * (4 << 20))
    [refusal] = socket.until("response.steer.failed")
    assert (code_of(refusal), refusal["steer"]["previous_response_id"]) == ("request_too_large", "resp_1")
    assert socket.ask()["type"] == "response.completed"
