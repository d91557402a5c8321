import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from descant.errors import NotFoundError
from tests.store.helpers import EMPTY, OWNER, ids, message, noise, response, row_counts, save_chain


def test_a_response_comes_back_exactly_after_a_restart(replica):
    tools = [{"name": "f", "parameters": {"z": noise(1, 2000), "a": [2**70, 0.1, 1.0, True, None]}}]
    saved = response("a", tools=tools, instructions=noise(2, 2000), metadata={})
    writer = replica()
    writer.save(OWNER, saved, [message("in")], None)
    writer.close()
    # As text, because the order of a schema's keys reaches the prompt.
    assert json.dumps(replica().get(OWNER, "a")) == json.dumps(saved)


@pytest.mark.parametrize(
    "text", ["a\0b", "\ud800", "\udc00 é 😀 \\ud800", "\ud83d\ude00", noise(3, 9000)], ids=range(5)
)
def test_any_string_survives_anywhere(store, text):
    item = {"id": text, text: text}
    saved = response(text, output=[item], instructions=text * 300) | {text: text * 300}
    store.save(text, saved, [item], None)
    assert store.get(text, text) == saved
    assert store.history(text, text) == [item, item]
    assert store.items(text, [text]) == {text: item}


def test_an_unknown_id_is_reported_by_every_method(store):
    assert store.get(OWNER, "x") is store.history(OWNER, "x") is store.input_items(OWNER, "x") is None
    assert store.read_events(OWNER, "x", -1) is None
    assert store.delete(OWNER, "x") is store.request_cancel(OWNER, "x") is False
    assert store.items(OWNER, ["x"]) == store.items(OWNER, []) == {}


def test_history_follows_its_own_branch(store):
    save_chain(store, "a", "b")
    store.save(OWNER, response("c"), [message("c-in")], "a")
    assert ids(store.history(OWNER, "b")) == ["a-in", "a-out", "b-in", "b-out"]
    assert ids(store.history(OWNER, "c")) == ["a-in", "a-out", "c-in", "c-out"]
    assert ids(store.input_items(OWNER, "c")) == ["a-in", "a-out", "c-in"]


def test_turns_may_be_empty(store):
    store.save(OWNER, response("a", output=[]), [], None)
    store.save(OWNER, response("b"), [], "a")
    store.save(OWNER, response("c", output=[]), [], "b")
    assert store.history(OWNER, "a") == store.input_items(OWNER, "b") == store.get(OWNER, "c")["output"] == []
    assert store.delete(OWNER, "b")
    assert ids(store.history(OWNER, "c")) == ["b-out"]


def test_more_items_than_one_statement_takes(store, location):
    items = [message(f"m{number}") for number in range(2500)]
    store.save(OWNER, response("a"), items[:1200], None)
    store.save(OWNER, response("b"), items, None)
    assert store.input_items(OWNER, "b") == items
    assert store.items(OWNER, ids(items)) == {item["id"]: item for item in items}
    assert store.delete(OWNER, "b") and store.delete(OWNER, "a")
    assert row_counts(location) == EMPTY


def test_an_id_resent_with_other_content_changes_nothing_earlier(store):
    save_chain(store, "a")
    edited = [message("a-in", "edited"), message("a-out", "edited")]
    store.save(OWNER, response("b"), edited, None)
    assert store.history(OWNER, "a") == [message("a-in"), message("a-out")]
    assert store.input_items(OWNER, "b") == edited
    assert store.items(OWNER, ["a-out"]) == {"a-out": message("a-out")}


def test_saving_again_replaces_but_leaves_later_turns_alone(store):
    save_chain(store, "a", "b", "c")
    store.delete(OWNER, "a")
    store.save(OWNER, response("b", output=[message("new-out")]), [message("new-in")], "a")
    assert ids(store.history(OWNER, "b")) == ["a-in", "a-out", "new-in", "new-out"]
    assert ids(store.history(OWNER, "c")) == ["a-in", "a-out", "b-in", "b-out", "c-in", "c-out"]


def test_a_turn_is_never_saved_without_its_past(store, location):
    with pytest.raises(NotFoundError, match="previous_response_id"):
        store.save(OWNER, response("b"), [message("in")], "gone")
    assert row_counts(location) == EMPTY


def test_owners_are_apart(store):
    store.save(OWNER, response("a", "in_progress"), [message("in")], None)
    assert store.get("bob", "a") is store.history("bob", "a") is store.input_items("bob", "a") is None
    assert store.read_events("bob", "a", -1) is None
    assert store.items("bob", ["in"]) == {}
    assert store.delete("bob", "a") is store.request_cancel("bob", "a") is False
    with pytest.raises(NotFoundError):
        store.save("bob", response("b"), [], "a")
    store.append_events("bob", "a", 0, [b"frame"])
    store.finish("bob", response("a"), 1, [b"frame"])
    store.save("bob", response("a"), [message("in")], None)
    assert store.delete("bob", "a")

    assert store.get(OWNER, "a") == response("a", "in_progress")
    assert store.history(OWNER, "a") == [message("in")]
    assert store.read_events(OWNER, "a", -1) == ([], False)
    assert store.append_events(OWNER, "a", 0, []) is False


def test_delete_keeps_what_later_turns_need_and_no_more(store, location):
    save_chain(store, "a", "b", "c")
    assert store.delete(OWNER, "b")
    assert not store.delete(OWNER, "b")
    assert store.get(OWNER, "b") is store.history(OWNER, "b") is None
    assert len(store.history(OWNER, "c")) == 6
    store.delete(OWNER, "c")
    assert list(store.items(OWNER, ["a-out", "b-in", "b-out", "c-out"])) == ["a-out"]
    store.delete(OWNER, "a")
    assert row_counts(location) == EMPTY


@pytest.mark.parametrize("seed", range(3))
def test_random_use_matches_a_dictionary_and_leaves_nothing_behind(store, location, seed):
    rng = random.Random(seed)
    expected = {}

    def some_items():
        return [message(rng.choice("xy"), rng.choice("pq")) for _ in range(rng.randrange(3))]

    for _ in range(120):
        name = rng.choice("abcdefgh")
        if rng.random() < 0.4:
            assert store.delete(OWNER, name) == (expected.pop(name, None) is not None)
            continue
        previous = rng.choice([None, *expected])
        past = expected[name][1] if name in expected else expected[previous][2] if previous else []
        saved, inputs = response(name, output=some_items(), tools=noise(rng.randrange(3), 400)), some_items()
        store.save(OWNER, saved, inputs, previous)
        expected[name] = saved, past, past + inputs + saved["output"]
        other = rng.choice(list(expected))
        assert (store.get(OWNER, other), store.history(OWNER, other)) == expected[other][::2]
    for name in expected:
        store.delete(OWNER, name)
    assert row_counts(location) == EMPTY


def test_replicas_saving_and_deleting_shared_rows_lose_nothing(replica, location):
    stores = [replica(), replica()]
    items = [message(f"m{number}") for number in range(5)]

    def churn(worker):
        store, other = stores[worker % 2], stores[1 - worker % 2]
        for turn in range(25):
            saved = response(f"{worker}-{turn}", tools=noise(0, 400))
            inputs = items if turn % 2 else items[::-1]
            store.save(OWNER, saved, inputs, None)
            assert other.get(OWNER, saved["id"]) == saved
            assert other.input_items(OWNER, saved["id"]) == inputs
            assert other.delete(OWNER, saved["id"])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, range(4)))
    assert row_counts(location) == EMPTY
