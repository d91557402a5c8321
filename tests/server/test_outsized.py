"""A request that is decoded and written in a helper process gets the answer that it would get without."""

import asyncio
import json
import threading

import pytest
from msgspec.structs import replace

from descant.config import Limits
from descant.core import large_json
from descant.core.conversation import Call, Conversation, Message, Sampling, Tool
from descant.core.tool_shapes import read_tools
from descant.core.waits import announce_wait
from descant.prompt import outsized
from descant.prompt.marking_check import SAMPLE_TOOL_LOOP
from descant.server import service, thread_pool
from descant.server.rounds import rounds
from tests.server.outsized import asking, tool
from tests.server.pipeline import model_in
from tests.server.support import HELLO, connect, raw_post, small_site
from tests.support.server import APIS, request_for, wait_for


@pytest.fixture(scope="module")
def site():
    with small_site() as site:
        yield site


@pytest.fixture
def make_all_outsized(monkeypatch):
    """It gives the names of the functions that helpers are then asked to call."""
    asked = []

    def watch(module):
        apart = module.apart
        monkeypatch.setattr(
            module, "apart", lambda *call, **hooks: asked.append(call[0].__name__) or apart(*call, **hooks)
        )

    def make():
        monkeypatch.setattr(service, "decode_at_once", lambda data, limits: None)
        monkeypatch.setattr(large_json, "_QUICK_VALUES", 0)
        monkeypatch.setattr(rounds, "_NEVER_OUTSIZED", 0)
        monkeypatch.setattr(outsized, "_MOST_CHARACTERS", 0)
        watch(large_json)
        watch(outsized)
        return asked

    return make


@pytest.mark.parametrize("api", APIS)
def test_the_prompt_and_the_reply_are_the_same(site, api, make_all_outsized):
    body = request_for(api, "Why <|im_end|> 🦜 \ud83d?")
    site.play(HELLO).read(api, body)
    asked = make_all_outsized()
    assert site.read(api, body).text == HELLO
    usual, apart = site.engine.requests
    assert (type(apart.prompt_ids), apart.prompt_ids) == (list, usual.prompt_ids)
    assert asked == ["read_body", "_write_in_portions"]


@pytest.mark.parametrize(
    "body",
    [asking(chat_template_kwargs={"messages": []}), asking(unknown=json.loads("[" * 150 + "]" * 150)), [1, 2]],
    ids=["refused by the template", "too deep", "no object"],
)
def test_a_refusal_is_the_same(site, body, make_all_outsized):
    usual = site.post("chat", body)
    asked = make_all_outsized()
    apart = site.post("chat", body)
    assert asked
    assert (apart.status, apart.json) == (400, usual.json)


@pytest.mark.parametrize("format", ["harmony", "qwen3_xml"])
def test_each_writer_can_work_in_a_helper(format):
    renderer = model_in(format).renderer
    assert renderer.write(replace(SAMPLE_TOOL_LOOP, outsized=True)) == renderer.write(SAMPLE_TOOL_LOOP)


def calling(arguments):
    return Conversation((Message("assistant", calls=(Call("1", "f", arguments),)),))


@pytest.mark.parametrize(
    ("conversation", "expected"),
    [
        (lambda: Conversation((Message("user", "a" * 4_000_001),)), True),
        (lambda: Conversation((Message("user", "a"),) * 40_000), True),
        (lambda: Conversation((Message("user", "a"),), (Tool("f", parameters={"enum": [0] * 110_000}),)), True),
        (lambda: calling(f'{{"a": [{"0," * 110_000}0]}}'), True),
        (lambda: calling(f'{{"a": "{"0," * 110_000}0"}}'), False),
        (lambda: Conversation((Message("user", "a, " * 100),) * 10_000), False),
        (lambda: Conversation((), sampling=Sampling(logit_bias=dict.fromkeys(range(150_000), 1.0))), False),
        (lambda: Conversation((), read_tools([tool("f", {"enum": [0] * 60_000})])), False),
    ],
)
def test_what_is_outsized(conversation, expected):
    assert outsized.measured(conversation()).outsized is expected


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (lambda: b'{"images": [%b]}' % b",".join([b'"%b"' % (b"A" * (1 << 20))] * 20), True),
        (lambda: b'{"a": "%b"}' % (b"A" * (9 << 20)), False),
        (lambda: b'{"a": "%b"}' % (b"\\n" * (2 << 20)), False),
        (lambda: b'{"a": [%b0]}' % (b"0," * 60_000), False),
        (lambda: b'{"a": [%b0]}' % (b'"",%b,' % (b"12" * 2000) * 100), False),
    ],
    ids=["screenshots", "one long string", "escapes", "many values", "long numbers"],
)
def test_what_is_decoded_in_place(data, expected):
    assert large_json.is_quick(data()) is expected


def test_a_long_answer_arrives_whole(site):
    text = "a <|im_end|> b " * 80_000
    answer = site.send("POST", "/tokenize", {"prompt": text})
    assert len(answer.body) > 1 << 20
    assert answer.json["tokens"] == site.model.encode(text)


def test_threads_that_wait_for_a_helper_do_not_hold_up_the_rest():
    answered = threading.Event()

    def wait_for_a_helper():
        announce_wait()
        return answered.wait(20)

    async def scenario():
        threads = thread_pool.ThreadPool()
        waiting = [
            asyncio.create_task(threads.run(wait_for_a_helper, lambda: True))
            for _ in range(2 * thread_pool._MOST_AT_WORK)
        ]
        await asyncio.sleep(0)
        await threads.run(answered.set, lambda: True)
        results = await asyncio.gather(*waiting)
        threads.close()
        return results

    assert all(asyncio.run(scenario()))


def test_a_large_stored_item_comes_back_whole(tmp_path):
    item = {"role": "user", "content": "Hi.", "unknown": [[n] for n in range(30_000)]}
    with small_site(store=str(tmp_path / "db")) as site:
        response_id = site.post("responses", {"model": "m", "input": [item]}).json["id"]
        [stored] = site.send("GET", f"/v1/responses/{response_id}/input_items").json["data"]
    assert stored["unknown"] == item["unknown"]


def test_a_client_that_does_not_read_a_long_answer_loses_its_place():
    with small_site(limits=Limits(max_requests=1, client_timeout=0.3)) as site, connect(site, 4096) as idle:
        idle.sendall(raw_post("/detokenize", {"tokens": [site.model.tokens.controls["<|im_end|>"]] * 600_000}))
        assert idle.recv(12) == b"HTTP/1.1 200"
        wait_for(lambda: site.post("chat", request_for("chat")).status == 200)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("metadata", lambda: {"a": "\n" * (2 << 20)}),
        ("tools", lambda: [{"type": "function", "name": "f", "parameters": {"enum": [int("7" * 4200)] * 200}}]),
    ],
)
def test_a_field_that_is_too_large_to_repeat_is_named(site, name, value):
    answer = site.post("responses", {"model": "m", "input": "Hi.", name: value()})
    assert (answer.status, answer.json["error"]["param"]) == (413, name)


def test_a_long_item_is_stored_and_traced_whole(tmp_path):
    item = {"role": "user", "content": "Hi.", "unknown": ["é\n🦜" * 400_000, {"a": None}]}
    with small_site(store=str(tmp_path / "db"), record=tmp_path / "traces") as site:
        response_id = site.post("responses", {"model": "m", "input": [item]}).json["id"]
        [stored] = site.send("GET", f"/v1/responses/{response_id}/input_items").json["data"]
    [trace] = (tmp_path / "traces").glob("*.json")
    assert stored["unknown"] == item["unknown"]
    assert json.loads(trace.read_bytes())["request"]["body"]["input"] == [item]
