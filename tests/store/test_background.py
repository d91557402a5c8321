import time

from tests.store.helpers import EMPTY, OWNER, ids, message, response, row_counts, save_chain


def test_another_replica_follows_a_stream_to_its_end(store, replica):
    reader = replica()
    save_chain(store, "a")
    store.save(OWNER, response("b", "queued"), [message("b-in")], "a")
    assert reader.read_events(OWNER, "b", -1) == ([], False)
    assert store.append_events(OWNER, "b", 0, [b"zero", b"\0\xff"]) is False
    assert reader.read_events(OWNER, "b", -1) == ([b"zero", b"\0\xff"], False)
    store.finish(OWNER, response("b"), 2, [b"two"])
    assert reader.read_events(OWNER, "b", 0) == ([b"\0\xff", b"two"], True)
    assert reader.read_events(OWNER, "b", 2) == reader.read_events(OWNER, "b", 10**30) == ([], True)
    assert reader.get(OWNER, "b") == response("b")
    assert ids(reader.history(OWNER, "b")) == ["a-in", "a-out", "b-in", "b-out"]


def test_an_append_can_be_repeated(store):
    store.save(OWNER, response("a", "in_progress"), [], None)
    store.append_events(OWNER, "a", 0, [b"0"])
    store.append_events(OWNER, "a", 0, [b"0", b"1"])
    assert store.read_events(OWNER, "a", -1) == ([b"0", b"1"], False)


def test_a_cancel_reaches_the_writer_and_outlasts_a_save(store, replica):
    store.save(OWNER, response("a", "queued"), [], None)
    assert store.append_events(OWNER, "a", 0, []) is False
    assert replica().request_cancel(OWNER, "a") is True
    store.save(OWNER, response("a", "in_progress"), [], None)
    assert store.append_events(OWNER, "a", 0, []) is True
    assert store.append_events(OWNER, "a", 0, [b"0"]) is True
    store.finish(OWNER, response("a", "cancelled"), 1, [b"1"])
    assert store.read_events(OWNER, "a", -1) == ([b"0", b"1"], True)
    assert store.request_cancel(OWNER, "a") is True
    assert store.get(OWNER, "a")["status"] == "cancelled"


def test_a_response_deleted_while_it_runs_stays_deleted(store, replica, location):
    store.save(OWNER, response("a", "queued"), [message("in")], None)
    store.append_events(OWNER, "a", 0, [b"0"])
    assert replica().delete(OWNER, "a")
    assert store.append_events(OWNER, "a", 1, []) is store.append_events(OWNER, "a", 1, [b"1"]) is True
    store.save(OWNER, response("a", "in_progress"), [message("in")], None)
    store.finish(OWNER, response("a"), 2, [b"2"])
    store.save(OWNER, response("a"), [message("in")], None)
    assert store.get(OWNER, "a") is store.read_events(OWNER, "a", -1) is None
    assert row_counts(location) == EMPTY | {"descant_runs": 1}


def test_a_running_turn_outlives_the_one_before(store, location):
    save_chain(store, "a")
    store.save(OWNER, response("b", "in_progress", output=[message("b-out", "half")]), [], "a")
    store.delete(OWNER, "a")
    store.finish(OWNER, response("b"), 0, [b"0"])
    assert ids(store.history(OWNER, "b")) == ["a-in", "a-out", "b-out"]
    assert store.items(OWNER, ["b-out"]) == {"b-out": message("b-out")}
    store.delete(OWNER, "b")
    assert row_counts(location) == EMPTY


def test_a_lease_is_renewed_until_the_store_closes(store, replica):
    writer = replica(lease_interval=0.3)
    writer.save(OWNER, response("running", "in_progress"), [], None)
    writer.save(OWNER, response("done", "in_progress"), [], None)
    writer.save(OWNER, response("done"), [], None)
    time.sleep(2)
    assert store.get(OWNER, "running")["status"] == "in_progress"
    writer.close()
    assert store.get(OWNER, "running")["status"] == "failed"
    assert store.get(OWNER, "done") == response("done")
