import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from descant.engines import EngineOptions
from descant.errors import SetupError
from descant.runner import Runner
from descant.server import Limits, Policy
from tests.server import outsized
from tests.server.outsized import PLACES, SCHEMAS, asking
from tests.server.support import (
    HELLO,
    connect,
    failure_in,
    fake_engine,
    front_of,
    head,
    metrics_of,
    raw_post,
    read_to_end,
    small_site,
)
from tests.support.memory import peak_bytes
from tests.support.server import APIS, PATHS, WEATHER, request_for, wait_for

SMALL = Limits(
    max_body_bytes=100_000, max_total_bytes=150_000, max_depth=20, max_values=2000, max_tools=3, max_requests=4
)
every_api = pytest.mark.parametrize("api", APIS)


@pytest.fixture(scope="module")
def small_limits(tmp_path_factory):
    store = str(tmp_path_factory.mktemp("store") / "db")
    with small_site(limits=SMALL, policy=Policy(calls="whole", max_held_tokens=200), store=store) as site:
        yield site


@pytest.fixture
def tight(small_limits):
    wait_for(lambda: not metrics_of(small_limits)("requests_running"))
    return small_limits.play(HELLO)


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with small_site(limits=Limits(client_timeout=0.3), store=str(tmp_path_factory.mktemp("store") / "db")) as site:
        yield site


def padded(api, size):
    data = json.dumps(request_for(api)).encode()
    return data + b" " * (size - len(data))


@every_api
def test_body_size(tight, api):
    assert tight.post(api, padded(api, SMALL.max_body_bytes)).status == 200
    answer = tight.post(api, padded(api, SMALL.max_body_bytes + 1))
    assert answer.status == 413
    assert "--max-body-bytes" in failure_in(api, answer)


def test_a_body_of_unknown_size_is_refused_before_it_ends(tight):
    with connect(tight) as connection:
        connection.sendall(head(PATHS["chat"], 0).replace(b"Content-Length: 0", b"Transfer-Encoding: chunked"))
        connection.sendall(b"10000\r\n%b\r\n" % (b" " * 0x10000) * 2)
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_references_to_stored_items_count_towards_the_body_size(tight):
    item = {"id": "msg_large", "role": "user", "content": "a" * 30_000}
    assert tight.post("responses", request_for("responses", [item])).status == 200
    reference = {"type": "item_reference", "id": "msg_large"}
    assert tight.post("responses", request_for("responses", [reference] * 3)).status == 200
    answer = tight.post("responses", request_for("responses", [reference] * 4))
    assert answer.status == 413
    assert "--max-body-bytes" in failure_in("responses", answer)


@pytest.mark.parametrize("after_body", [False, True])
def test_endless_headers_or_trailers_are_cut_off(site, after_body):
    start = f"POST {PATHS['chat']} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n" + "\r\n1\r\n{\r\n0\r\n" * after_body
    with connect(site) as connection, pytest.raises(ConnectionError):
        connection.sendall(f"{start}X-Long: ".encode())
        for _ in range(512):
            connection.sendall(b"a" * 0x10000)


@every_api
def test_depth(tight, api):
    def nested(depth):
        return json.dumps(request_for(api, unused="here")).replace('"here"', "[" * depth + "]" * depth).encode()

    assert tight.post(api, nested(SMALL.max_depth - 1)).status == 200
    for depth in (SMALL.max_depth, 1500):
        assert "--max-depth" in failure_in(api, tight.post(api, nested(depth)))


@every_api
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_number_of_values_leaves_out_what_strings_hold(tight, api, encoding):
    def post(text, **fields):
        return tight.post(api, json.dumps(request_for(api, text, **fields), ensure_ascii=False).encode(encoding))

    assert post(text='[{"a": "\\", ∀ ' * 2000, unused=[0] * 1900).status == 200
    for value in (0, "", [], {}):
        answer = post(text='"∀\\', unused=[value] * 2000)
        assert answer.status == 413
        assert "--max-values" in failure_in(api, answer)


@every_api
def test_tool_count(tight, api):
    tools = [WEATHER | {"name": f"tool_{n}"} for n in range(4)]
    assert tight.post(api, request_for(api, tools=tools[:3])).status == 200
    assert "--max-tools" in failure_in(api, tight.post(api, request_for(api, tools=tools)))


@pytest.mark.parametrize(("streams", "choices"), [(4, 1), (2, 2), (1, 100)])
def test_requests_at_once_and_each_choice_is_one(tight, streams, choices):
    tight.play(HELLO, delay=60)
    with ExitStack() as stack:
        for _ in range(streams):
            response = stack.enter_context(tight.open("POST", PATHS["chat"], asking(stream=True, n=choices)))
            assert response.status == 200
        for api in APIS:
            answer = tight.post(api, request_for(api))
            assert (answer.status, answer.headers["retry-after"]) == (429, "1")
            assert "--max-requests" in failure_in(api, answer)
        assert tight.send("GET", "/health").status == 200
    tight.play(HELLO)
    wait_for(lambda: tight.post("chat", asking()).status == 200)


def test_the_bytes_of_all_requests_at_once(tight):
    tight.play(HELLO, delay=60)
    with tight.open("POST", PATHS["chat"], asking(stream=True, unused="a" * 90_000)):
        tight.play(HELLO)
        answer = tight.post("chat", padded("chat", 90_000))
        assert (answer.status, answer.headers["retry-after"]) == (429, "1")
        assert "--max-total-bytes" in failure_in("chat", answer)
        assert tight.post("chat", padded("chat", 50_000)).status == 200
    wait_for(lambda: tight.post("chat", padded("chat", 100_000)).status == 200)


@every_api
@pytest.mark.parametrize("stream", [True, False])
def test_held_back_text(tight, api, stream):
    tight.play('<tool_call>\n{"name": "get_weather", "arguments": {"city": "' + "a" * 1000)
    assert "held back" in failure_in(api, tight.post(api, request_for(api, stream=stream)))
    assert wait_for(lambda: tight.engine.cancelled)


@pytest.mark.parametrize(("sent", "answer"), [(0, b""), (30, b"HTTP/1.1 408"), (-1, b"HTTP/1.1 408")])
def test_a_sender_that_stalls_is_dropped(impatient, sent, answer):
    with connect(impatient) as connection:
        connection.sendall(raw_post(PATHS["chat"], asking())[:sent])
        assert read_to_end(connection)[:12] == answer


@pytest.mark.parametrize("start", [head(PATHS["chat"], 1000), b"GET / HTTP/1.1\r\nX:", head("/unknown", 1000)])
def test_a_sender_that_drips_is_dropped(impatient, start):
    with connect(impatient) as connection, pytest.raises(ConnectionError):
        connection.sendall(start)
        for _ in range(300):
            connection.sendall(b" ")
            time.sleep(0.05)


def test_a_slow_reply_is_not_the_clients_fault(impatient):
    assert impatient.play("Hi", delay=0.3).read("chat", asking(), stream=False).text == "Hi"


def test_a_reader_that_stalls_holds_back_the_engine_and_is_dropped(impatient, log):
    """Each chunk repeats the model's name, so a long one fills the buffers quickly."""
    impatient.play("a" * 20_000)
    with connect(impatient, receive_buffer=4096) as connection:
        connection.sendall(raw_post(PATHS["chat"], asking(model="m" * 20_000, stream=True)))
        [line] = wait_for(lambda: [line for line in log.requests if "output_tokens" in line])
        assert line["error"] in ("slow_reader", "abandoned")  # the kernel may be the first to give up
        assert line["output_tokens"] < 2000
        assert impatient.engine.cancelled == 1
        assert b"[DONE]" not in read_to_end(connection)


def test_a_reader_that_stalls_on_a_stored_stream_frees_its_place(impatient):
    impatient.play("a" * 20, delay=0.02)
    body = request_for("responses", stream=True, background=True, metadata={"large": "a" * 3_000_000})
    with connect(impatient, receive_buffer=4096) as connection:
        connection.sendall(raw_post(PATHS["responses"], body))
        wait_for(lambda: impatient.engine.requests)
        wait_for(lambda: not metrics_of(impatient)("requests_running"))


@pytest.fixture(scope="module", params=[("harmony", "xgrammar"), ("qwen3_xml", "llguidance")], ids=lambda pair: pair[0])
def constrained(request):
    format, backend = request.param
    fake = fake_engine(format=format, context_length=32768, script=['{"value": "' + "a" * 40 + '"}'], batch_size=64)
    with front_of(fake, format=format, options=EngineOptions(grammar_backend=backend)) as front:
        front.format = format
        yield front


@pytest.mark.parametrize("schema", SCHEMAS)
def test_an_awkward_schema_is_served_or_refused_in_every_place(constrained, schema):
    """Unfolded, several of these would never end."""
    for place in PLACES.values():
        answer = constrained.post("chat", place(SCHEMAS[schema]))
        code = None if answer.status == 200 else answer.json["error"]["code"]
        assert code in (None, "invalid_request", "context_length_exceeded", "invalid_model_output"), answer.body


@every_api
def test_a_prompt_far_over_the_context_is_refused_without_being_tokenized(constrained, api):
    data = json.dumps(request_for(api, "ab " * 2_000_000)).encode()
    answer, peak = peak_bytes(lambda: constrained.post(api, data))
    tokens = int(re.search(r"prompt is too long: (\d+) tokens > 32768 maximum", failure_in(api, answer))[1])
    assert tokens == pytest.approx(6_000_000, rel=0.05)
    assert peak < 10 * len(data)  # its ids alone would take 12 times its size


def test_references_cannot_blow_up_across_tools(constrained):
    body = asking(tools=[outsized.tool(f"f{n}", SCHEMAS["doubling_objects"]) for n in range(200)])
    message = failure_in("chat", constrained.post("chat", body))
    if constrained.format == "harmony":  # only there are references written out
        assert "tools: their references unfold" in message
    else:
        assert int(re.search(r"(\d+) tokens", message)[1]) < 2 * len(json.dumps(body))


@pytest.mark.parametrize("size", [10, 2_000_000])
def test_slow_preparation_stalls_no_other_request(site, monkeypatch, size):
    """Large requests wait for each other, however many they are."""
    prepare, entered, released = Runner.prepare, threading.Event(), threading.Event()

    def slowly(self, conversation, **options):
        if conversation.messages[0].content == "slow":
            entered.set()
            released.wait(30)
        return prepare(self, conversation, **options)

    monkeypatch.setattr(Runner, "prepare", slowly)
    count = 1 if size == 10 else 12
    with ThreadPoolExecutor(count) as threads:
        slow = [threads.submit(site.post, "chat", asking("slow", unused="a" * size)) for _ in range(count)]
        try:
            wait_for(lambda: entered.is_set() and metrics_of(site)("requests_running") == count)
            assert site.read("chat", request_for("chat")).text == HELLO
            assert not any(future.done() for future in slow)
        finally:
            released.set()
        assert {future.result().status for future in slow} == {200}


@pytest.mark.parametrize("name", Limits.__struct_fields__)
@pytest.mark.parametrize("value", [0, -1, float("inf"), float("nan")])
def test_a_limit_is_a_positive_number(name, value):
    with pytest.raises(SetupError, match=name.replace("_", "[-_]")):
        Limits(**{name: value})
