import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from descant.core import apart
from descant.errors import StoreError
from descant.store import Addition, contents
from descant.store.schema import frames, runs
from tests.store.helpers import OWNER, BlockingStore, connect, ids, message, response, save_chain, wait_until
from tests.support.postgres import PASSWORD, postgres_cluster

ROOT = Path(__file__).parents[2]
PROCESSES = [sys.executable, "-m", "tests.store.processes"]


@contextmanager
def child(*arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*PROCESSES, *arguments], cwd=ROOT, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_failed(store):
    failed = store.get(OWNER, "running")
    assert (failed["status"], failed["error"]["code"]) == ("failed", "server_error")
    assert store.read_events(OWNER, "running", -1) == ([b"0"], True)


def test_kill_9_loses_no_saved_turn_and_fails_what_was_running(store, replica, location):
    with child("write_until_killed", location) as writer:
        saved = [writer.stdout.readline() for _ in range(20)]
        assert store.get(OWNER, "running")["status"] == "in_progress"
        writer.kill()
        saved += writer.stdout.readlines()
    restarted = replica()
    for turn in saved:
        assert restarted.get(OWNER, turn.strip()) == response(turn.strip())
    assert len(restarted.history(OWNER, saved[-1].strip())) == 2 * len(saved)
    if sys.platform == "linux":
        assert_failed(restarted)


def test_a_process_id_of_another_machine_proves_nothing(store, location):
    with child("write_until_killed", location) as writer:
        writer.stdout.readline()
    with connect(location) as connection:
        connection.execute(runs.update().values(machine="another machine"))
    assert store.get(OWNER, "running")["status"] == "in_progress"


def test_a_silent_writer_loses_its_lease_for_good(store, location):
    with child("finish_when_told", location) as writer:
        writer.stdout.readline()
        # Holding the run's row means that the writer is not stopped in the middle of a renewal.
        with connect(location) as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            connection.execute(runs.select().with_for_update())
            writer.send_signal(signal.SIGSTOP)
            os.waitpid(writer.pid, os.WUNTRACED)
        wait_until(lambda: store.read_events(OWNER, "running", 0)[1])
        writer.send_signal(signal.SIGCONT)
        writer.communicate("\n", timeout=60)
        assert writer.returncode == 0
    assert_failed(store)


def test_an_ending_outlasts_a_brief_failure_and_joins_its_conversation_once(store, location, caplog):
    conversation = store.conversation(OWNER, "talk")
    conversation.create({"id": "talk"}, [])
    store.save(OWNER, response("running", "in_progress"), [], None)
    ending = OWNER, response("running"), 0, [b"0"], Addition("talk", [message("running-out")])
    with connect(location) as connection:
        connection.exec_driver_sql(f"ALTER TABLE {frames.name} RENAME TO away")
    with ThreadPoolExecutor(1) as thread:
        finishing = thread.submit(store.finish, *ending)
        wait_until(lambda: "failed" in caplog.text)
        with connect(location) as connection:
            connection.exec_driver_sql(f"ALTER TABLE away RENAME TO {frames.name}")
        finishing.result()
    assert store.get(OWNER, "running") == response("running")
    assert store.read_events(OWNER, "running", -1) == ([b"0"], True)
    store.finish(*ending)  # as when a commit went through, but its answer was lost
    assert ids(conversation.items()) == ["running-out"]


@pytest.mark.parametrize("backend", ["sqlite", pytest.param("postgres", marks=pytest.mark.programs)])
def test_a_full_disk_is_an_error_until_there_is_room(backend):
    if backend == "postgres" and os.geteuid():
        pytest.skip("only root can mount a small disk for another user")
    namespace = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if sys.platform != "linux" or subprocess.run([*namespace, "true"], capture_output=True).returncode:
        pytest.skip("a small disk needs a mount namespace")
    subprocess.run([*namespace, *PROCESSES, "fill_a_disk", backend], cwd=ROOT, check=True, timeout=120)


@pytest.mark.programs
def test_a_lost_database_is_an_error_until_it_returns(caplog):
    with postgres_cluster() as cluster, closing(BlockingStore(cluster.url(), lease_interval=0.2)) as store:
        save_chain(store, "a")
        store.save(OWNER, response("running", "in_progress"), [], None)
        store.append_events(OWNER, "running", 0, [b"0"])
        cluster.stop()
        for call in (lambda: store.get(OWNER, "a"), lambda: store.finish(OWNER, response("running"), 1, [b"1"])):
            with pytest.raises(StoreError, match="the database cannot be reached"):
                call()
        cluster.start()
        store.save(OWNER, response("b"), [], "a")
        wait_until(lambda: store.read_events(OWNER, "running", 0)[1])
        assert_failed(store)

        # A restart between two calls is not noticed at all.
        cluster.stop()
        cluster.start()
        assert ids(store.history(OWNER, "b")) == ["a-in", "a-out", "b-out"]
    assert "Connection refused" in caplog.text
    assert PASSWORD not in caplog.text


def test_reads_that_wait_for_a_helper_hold_up_no_other(store, monkeypatch):
    large = message("large", "line\n" * 500_000)
    items = [large, message("after"), message("last")]
    store.save(OWNER, response("large"), items, None)
    save_chain(store, "small", owner="bob")
    helpers = threading.Semaphore(0)
    monkeypatch.setattr(apart._pool, "_places", helpers)
    decodings = []
    decode_apart = contents.decode_apart
    monkeypatch.setattr(contents, "decode_apart", lambda *call: decodings.append(1) or decode_apart(*call))

    with ThreadPoolExecutor(5) as threads:
        waiting = [threads.submit(store.input_items, OWNER, "large") for _ in range(4)]
        try:
            wait_until(lambda: len(decodings) >= 4)
            assert threads.submit(store.get, "bob", "small").result(20)["id"] == "small"
            for name in map(str, range(12)):  # on each connection in turn, none of which may have kept its snapshot
                save_chain(store, name, owner="bob")
                assert store.get("bob", name)["id"] == name
        finally:
            helpers.release()
        assert [read.result() for read in waiting] == [items] * 4
