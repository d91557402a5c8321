"""Conversations through the openai SDK, on two servers that share a store."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial

import openai
import pytest
from openai.types.conversations import Conversation, ConversationItemList

from descant.config import Limits
from descant.errors import EngineError
from descant.store import conversations
from tests.server.support import CALL, HELLO, failure_in, small_site
from tests.support.server import Client, request_for

KEYS = ("the key of alice", "the key of bob")
MODES = {"whole": {}, "streamed": {"stream": True}, "background": {"stream": True, "background": True}}
each_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.programs)])
def sites(request, tmp_path_factory):
    location = str(tmp_path_factory.mktemp("store") / "db")
    if request.param == "postgres":
        location = request.getfixturevalue("cluster").new_database()
    settings = {"store": location, "api_keys": KEYS, "context_length": 100_000}
    with small_site(**settings) as one, small_site(**settings) as two:
        one.key = two.key = KEYS[0]
        yield one, two


@pytest.fixture
def site(sites):
    return sites[0].play(HELLO)


def said(text, **fields):
    return {"role": "user", "content": text} | fields


def begin(site, *items):
    return site.openai.conversations.create(items=items).id


def texts(site, conversation):
    """It reads a few items at a time, so every test turns pages."""
    return [item.content[0].text for item in site.openai.conversations.items.list(conversation, order="asc", limit=3)]


def turn(site, conversation, text, **fields):
    return site.post("responses", request_for("responses", text, conversation=conversation, **fields))


class AfterFirstBatch:
    """An engine that does something in the middle of each reply."""

    def __init__(self, engine, action):
        self._engine, self._action = engine, action

    async def generate(self, request):
        async with aclosing(self._engine.generate(request)) as batches:
            yield await anext(batches)
            await asyncio.to_thread(self._action)
            async for batch in batches:
                yield batch


def test_a_conversation_is_created_changed_and_deleted(site):
    conversations = site.openai.conversations
    created = conversations.create(metadata={"topic": "sleet"}, items=[said("One")])
    path = f"/v1/conversations/{created.id}"
    assert Conversation.model_validate(site.send("GET", path).json).metadata == {"topic": "sleet"}
    assert conversations.update(created.id, metadata={"city": "Oslo"}).metadata == {"city": "Oslo"}
    assert conversations.retrieve(created.id).to_dict() == created.to_dict() | {"metadata": {"city": "Oslo"}}
    assert conversations.update(created.id, metadata=None).metadata == {}
    assert conversations.delete(created.id).to_dict() == {
        "id": created.id,
        "object": "conversation.deleted",
        "deleted": True,
    }
    assert {site.send(*call).status for call in (("GET", path), ("DELETE", path), ("GET", f"{path}/items"))} == {404}


def test_items_are_added_paged_and_deleted(site):
    items = site.openai.conversations.items
    conversation = begin(site, said("One", id="a/b"), said("Two"))
    added = items.create(conversation, items=[said("Two"), said("Four", id="a/b"), {"id": "a/b"}])
    assert texts(site, conversation) == ["One", "Two", "Two", "Four", "One"]
    newest_first = [item.id for item in items.list(conversation, limit=2)]
    assert len(set(newest_first)) == 5
    assert newest_first[:3] == [item.id for item in reversed(added.data)]
    assert items.retrieve(added.last_id, conversation_id=conversation) == added.data[-1]

    assert items.delete("a/b", conversation_id=conversation).id == conversation
    assert texts(site, conversation) == ["Two", "Two", "Four", "One"]
    with pytest.raises(openai.NotFoundError, match="has no item 'a/b'"):
        items.retrieve("a/b", conversation_id=conversation)
    with pytest.raises(openai.NotFoundError, match="after: "):
        items.list(conversation, after="a/b")


@each_mode
def test_a_tool_loop_has_the_prompts_of_one_that_sends_everything(sites, mode):
    one, two = sites[0].play(CALL), sites[1].play(HELLO)
    conversation = begin(one, said("I live in Oslo."))
    turn(one, conversation, "Weather?", **mode)
    call = one.openai.conversations.items.list(conversation).data[0]
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "sleet"}
    turn(two, {"id": conversation}, [result], **mode)

    listing = one.send("GET", f"/v1/conversations/{conversation}/items?order=asc").json
    kinds = [item.type for item in ConversationItemList.model_validate(listing).data]
    assert kinds == ["message", "message", "function_call", "function_call_output", "message"]
    two.post("responses", request_for("responses", [said("I live in Oslo."), said("Weather?"), call.to_dict(), result]))
    assert two.prompts[0] == two.prompts[1]


def test_a_deleted_item_leaves_the_prompt_but_a_response_keeps_what_it_saw(site):
    conversation = begin(site, said("A secret.", id="secret"))
    first = turn(site, conversation, "Hi").json
    assert first["conversation"] == {"id": conversation}
    site.openai.conversations.items.delete("secret", conversation_id=conversation)
    turn(site, conversation, "Again")
    site.openai.responses.create(model="m", input="Aside", previous_response_id=first["id"])
    assert ["A secret." in prompt for prompt in site.prompts] == [True, False, True]
    assert texts(site, conversation) == ["Hi", HELLO, "Again", HELLO]


def test_a_turn_on_a_websocket_is_added_too(site):
    conversation = begin(site)
    with site.openai.responses.connect() as socket:
        socket.response.create(model="m", input="Hi", conversation=conversation)
        last = next(event for event in socket if event.type in ("response.completed", "error"))
    assert (last.type, texts(site, conversation)) == ("response.completed", ["Hi", HELLO])


def test_racing_turns_are_all_kept_and_each_in_one_piece(sites):
    questions = ["Same"] * 4 + [f"Question {number}" for number in range(8)]
    all_begun = threading.Barrier(4, timeout=30)
    for site in sites:
        site.engine = AfterFirstBatch(site.play(HELLO, batch_size=1).engine, all_begun.wait)
    conversation = begin(sites[0])

    def ask(number):
        answer = turn(sites[number % 2], conversation, questions[number], **list(MODES.values())[number % 3])
        response = answer.events[-1]["response"] if answer.events else answer.json
        return response["output"][0]["id"], questions[number]

    with ThreadPoolExecutor(4) as threads:
        asked = dict(threads.map(ask, range(len(questions))))
    items = list(sites[1].openai.conversations.items.list(conversation, order="asc"))
    assert len({item.id for item in items}) == len(items) == 2 * len(questions)
    assert {answer.id: sent.content[0].text for sent, answer in zip(items[::2], items[1::2], strict=True)} == asked


@each_mode
def test_a_turn_that_fails_adds_nothing(site, mode):
    def fail():
        raise EngineError("the engine caught fire")

    conversation = begin(site, said("One"))
    site.engine = AfterFirstBatch(site.play(HELLO, batch_size=1).engine, fail)
    assert "caught fire" in failure_in("responses", turn(site, conversation, "Two", **mode))
    assert texts(site, conversation) == ["One"]


def test_a_cancelled_turn_adds_nothing_and_a_cut_one_is_kept(site):
    conversation = begin(site)
    cancelled = threading.Event()
    site.engine = AfterFirstBatch(site.play(HELLO, batch_size=1).engine, lambda: cancelled.wait(30))
    running = turn(site, conversation, "One", background=True).json
    assert site.openai.responses.cancel(running["id"]).status == "cancelled"
    cancelled.set()
    assert turn(site.play(HELLO), conversation, "Two", max_tokens=5).json["status"] == "incomplete"
    assert texts(site, conversation) == ["Two", HELLO[:5]]


@each_mode
def test_a_turn_fails_if_its_conversation_is_deleted_meanwhile(site, mode):
    conversation = begin(site)
    delete = partial(site.openai.conversations.delete, conversation)
    site.engine = AfterFirstBatch(site.play(HELLO, batch_size=1).engine, delete)
    assert f"no conversation '{conversation}'" in failure_in("responses", turn(site, conversation, "Hi", **mode))


def test_another_key_finds_nothing(site):
    conversation = begin(site, said("Private.", id="private"))
    bob = Client(site.url, KEYS[1])
    path = f"/v1/conversations/{conversation}"
    calls = [(method, path + rest) for method in ("GET", "DELETE") for rest in ("", "/items/private")]
    calls += [("GET", f"{path}/items"), ("POST", path, {"metadata": {}}), ("POST", f"{path}/items", {"items": []})]
    calls += [("POST", "/v1/conversations", {"items": [{"id": "private"}]})]
    assert {bob.send(*call).status for call in calls} == {404}
    assert turn(bob, conversation, "Hi").json["error"]["code"] == "conversation_not_found"
    assert texts(site, conversation) == ["Private."]


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"items": [said("Fine."), {"type": "seance"}]}, "items[1].type"),
        ({"items": [{"type": "function_call", "name": "f"}]}, "items[0].call_id"),
        ({"items": [said("Hi")] * 21}, "items"),
        ({"metadata": {str(number): "" for number in range(17)}}, "metadata"),
    ],
)
def test_what_cannot_be_stored_is_refused(site, body, param):
    answer = site.send("POST", "/v1/conversations", body)
    assert (answer.status, answer.json["error"]["param"]) == (400, param)


@pytest.mark.parametrize("fields", [{"store": False}, {"previous_response_id": "resp_1"}])
def test_what_cannot_go_with_a_conversation_is_refused(site, fields):
    answer = turn(site, begin(site), "Hi", **fields)
    assert (answer.status, answer.json["error"]["param"], site.prompts) == (400, "conversation", [])
    assert next(iter(fields)) in answer.json["error"]["message"]


def test_a_conversation_counts_towards_the_size_of_a_request(tmp_path):
    with small_site(store=str(tmp_path / "db"), limits=Limits(max_body_bytes=2000)) as site:
        conversation = begin(site, said("a" * 1500))
        site.openai.conversations.items.create(conversation, items=[said("b" * 1500)])
        assert "with its conversation" in failure_in("responses", turn(site, conversation, "Hi"))


def test_a_server_without_a_store_says_so():
    with small_site(store="none") as site:
        for answer in (site.send("POST", "/v1/conversations", {}), turn(site, "conv_1", "Hi")):
            assert "--store none" in failure_in("responses", answer)


def test_a_page_of_large_items_ends_early_and_loses_none(site, monkeypatch):
    monkeypatch.setattr(conversations, "_PAGE_BYTES", 2500)
    sent = ["a" * 1000, "b" * 1000, "c" * 3000, "d", "e"]
    conversation = begin(site, *map(said, sent))
    pages = site.openai.conversations.items.list(conversation, order="asc").iter_pages()
    assert [len(page.data) for page in pages] == [2, 1, 2]
    assert texts(site, conversation) == sent
