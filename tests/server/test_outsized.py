"""A request that is decoded and written in a helper process gets the answer that it would get without."""

import json

import pytest
from msgspec.structs import replace

from descant.core.conversation import Call, Conversation, Message, Tool
from descant.prompt import outsized
from descant.prompt.marking_check import SAMPLE_TOOL_LOOP
from descant.server import bodies, service
from descant.server.rounds import rounds
from tests.server.outsized import asking
from tests.server.pipeline import model_in
from tests.server.support import HELLO, small_site
from tests.support.server import APIS, request_for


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
        monkeypatch.setattr(module, "apart", lambda *call: asked.append(call[0].__name__) or apart(*call))

    def make():
        monkeypatch.setattr(service, "can_decode_at_once", lambda data: False)
        monkeypatch.setattr(bodies, "_QUICK_VALUES", 0)
        monkeypatch.setattr(rounds, "_NEVER_OUTSIZED", 0)
        monkeypatch.setattr(outsized, "_MOST_CHARACTERS", 0)
        watch(bodies)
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
    ],
    ids=["screenshots", "one long string", "escapes", "many values"],
)
def test_what_is_decoded_in_place(data, expected):
    assert bodies._is_quick(data()) is expected


def test_a_long_answer_arrives_whole(site):
    text = "a <|im_end|> b " * 80_000
    answer = site.send("POST", "/tokenize", {"prompt": text})
    assert len(answer.body) > 1 << 20
    assert answer.json["tokens"] == site.model.encode(text)
