import pytest

from descant.errors import NotFoundError
from descant.store import Store
from descant.store.schema import conversations, entries, responses, runs
from tests.store.helpers import EMPTY, OWNER, connect, ids, message, response, row_counts, save_chain, wait_until


def let_days_pass(location, days):
    with connect(location) as connection:
        for table in (responses, entries, conversations):
            connection.execute(table.update().values(saved_at=table.c.saved_at - days * 24 * 3600))


@pytest.fixture
def unswept(replica, monkeypatch):
    async def leave_everything(_):
        pass

    with monkeypatch.context() as patch:
        patch.setattr(Store, "_sweep", leave_everything)
        return replica(retention_days=30)


def test_an_expired_response_is_unreadable_before_the_sweep(unswept, location):
    save_chain(unswept, "a", "b")
    let_days_pass(location, 20)
    unswept.save(OWNER, response("c"), [], "a")
    let_days_pass(location, 20)
    assert row_counts(location)[responses.name] == 3
    assert unswept.get(OWNER, "b") is unswept.history(OWNER, "b") is unswept.input_items(OWNER, "b") is None
    assert unswept.read_events(OWNER, "b", -1) is None
    assert set(unswept.items(OWNER, ["a-in", "a-out", "b-in", "b-out", "c-out"])) == {"a-in", "a-out", "c-out"}
    assert unswept.request_cancel(OWNER, "b") is unswept.delete(OWNER, "b") is False


def test_a_conversation_expires_whole_after_its_last_change(unswept, replica, location):
    conversation = unswept.conversation(OWNER, "talk")
    conversation.create({"id": "talk"}, [message("one")])
    let_days_pass(location, 20)
    conversation.append([message("two")])
    let_days_pass(location, 20)
    assert ids(conversation.items()) == ["one", "two"]
    let_days_pass(location, 20)
    for call in (conversation.get, conversation.items, lambda: conversation.append([message("three")])):
        with pytest.raises(NotFoundError):
            call()
    assert unswept.items(OWNER, ["one"]) == {}
    replica(retention_days=30)
    wait_until(lambda: row_counts(location) == EMPTY)


def test_old_turns_expire_and_the_live_chain_stays_whole(replica, location):
    store = replica(retention_days=30, sweep_interval=0.02)
    save_chain(store, "a", "b")
    let_days_pass(location, 20)
    store.save(OWNER, response("c"), [], "b")
    let_days_pass(location, 20)
    wait_until(lambda: store.get(OWNER, "a") is store.get(OWNER, "b") is None)
    assert ids(store.history(OWNER, "c")) == ["a-in", "a-out", "b-in", "b-out", "c-out"]
    let_days_pass(location, 20)
    wait_until(lambda: row_counts(location) == EMPTY)


def test_one_sweep_clears_a_backlog_of_every_owner_but_spares_what_runs(replica, location):
    store = replica(retention_days=None, sweep_interval=0.02)
    save_chain(store, *map(str, range(120)))
    save_chain(store, "a", owner="bob")
    store.save(OWNER, response("running", "in_progress"), [], None)
    let_days_pass(location, 1000)
    assert store.get("bob", "a") == response("a")
    replica(retention_days=30)
    wait_until(lambda: row_counts(location) == EMPTY | {responses.name: 1, runs.name: 1})
    assert store.get(OWNER, "running")["status"] == "in_progress"


def test_the_mark_of_a_deleted_run_goes_in_the_end(replica, location):
    writer = replica()
    writer.save(OWNER, response("a", "in_progress"), [], None)
    writer.delete(OWNER, "a")
    with connect(location) as connection:
        connection.execute(runs.update().values(leased_until=runs.c.leased_until - 2 * 24 * 3600))
    replica(retention_days=None)
    wait_until(lambda: row_counts(location) == EMPTY)
