from descant.store.schema import responses, runs
from tests.store.helpers import EMPTY, OWNER, connect, ids, response, row_counts, save_chain, wait_until


def let_days_pass(location, days):
    with connect(location) as connection:
        connection.execute(responses.update().values(saved_at=responses.c.saved_at - days * 24 * 3600))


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
