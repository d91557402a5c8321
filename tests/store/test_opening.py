import asyncio
import socket
import sqlite3
import stat
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from descant.errors import MissingExtraError, SetupError, StoreError
from descant.store import open_store, schema
from tests.store.helpers import OWNER, BlockingStore, connect, ids, message, response, save_chain


def refusal(location, **options):
    """The whole traceback, as a log would show it."""
    with pytest.raises(SetupError) as caught:
        asyncio.run(open_store(location, **options))
    return "".join(traceback.format_exception(caught.value))


def test_the_default_store_is_private_and_durable(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    store = BlockingStore(None)
    save_chain(store, "a")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    store.close()
    assert modes == {"descant": 0o700, "responses.db": 0o600, "responses.db-wal": 0o600, "responses.db-shm": 0o600}
    with connect(None) as connection:
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2


def test_a_path_and_its_url_are_one_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "new folder/100% a?b#c.db"
    stores = [BlockingStore(spelling) for spelling in (name, f"sqlite:///{name}", f"sqlite:///{tmp_path / name}")]
    save_chain(stores[0], "a")
    for store in stores:
        assert store.get(OWNER, "a") == response("a")
        store.close()
    assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600
    assert (tmp_path / name).stat().st_size


def test_replicas_can_start_together(replica, location):
    together = threading.Barrier(6)

    def start(number):
        together.wait()
        save_chain(replica(), str(number))

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(start, range(6)))
    with connect(location) as connection:
        assert connection.execute(schema.version.select()).all() == [(2,)]


def test_a_store_of_version_1_opens_whole_and_can_be_continued(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "old.db")) as database:
        database.executescript(Path(__file__).with_name("version-1.sql").read_text(encoding="utf-8"))
    with closing(BlockingStore(str(path), retention_days=None)) as store:
        assert store.get(OWNER, "three") == response("three", instructions="Be brief. " * 30)
        assert store.read_events(OWNER, "three", -1) == ([b"first", b"last"], True)
        assert store.items(OWNER, ["three-in"]) == {"three-in": message("three-in", "Grüße")}
        store.save(OWNER, response("four"), [message("four-in")], "three")
        turns = ("one", "two", "three", "four")
        assert ids(store.history(OWNER, "four")) == [f"{turn}-{side}" for turn in turns for side in ("in", "out")]


def test_a_newer_schema_is_refused(store, location):
    with connect(location) as connection:
        connection.execute(schema.version.update().values(version=3))
    assert "newer Descant (schema version 3; this one reads 2)" in refusal(location)


def test_a_file_that_cannot_be_a_store_is_named_and_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("some notes\n" * 100)
    assert f"{notes}: file is not a database" in refusal(str(notes))
    assert f"cannot create the store {notes / 'x.db'}" in refusal(str(notes / "x.db"))
    assert f"cannot open the store {tmp_path}" in refusal(str(tmp_path))
    assert notes.read_text() == "some notes\n" * 100


@pytest.mark.parametrize(
    "spelling",
    [
        "",
        ":memory:",
        "sqlite://",
        "mysql://user:hunter2@{address}/db",
        "postgresql:/user:hunter2@{address}/db",
        "user:hunter2@{address}/db",
        "host=127.0.0.1 password=hunter2",
        "postgresql://user:hunter2@{address}/db",
        "postgres://user:hunter2@{address}/db?no_such_option=1",
        "postgresql://{address}/db?password=hunter2",
        "postgresql://user:a@hunter2@{address}/db",
        "postgresql://user:hunter2/db",
    ],
)
def test_a_bad_location_is_refused_without_its_password(spelling, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        assert "hunter2" not in refusal(spelling.format(address=f"127.0.0.1:{not_listening.getsockname()[1]}"))
    assert not list(tmp_path.iterdir())


@pytest.mark.programs
def test_a_wrong_password_is_explained_but_not_shown(cluster):
    shown = refusal(cluster.url().replace("@", "hunter2@"))
    assert "password authentication failed" in shown
    assert "hunter2" not in shown


def test_postgres_without_its_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(MissingExtraError, match=r"\[postgres\]"):
        asyncio.run(open_store(f"postgresql:///db?host={tmp_path}"))


@pytest.mark.parametrize("days", [0, -1, float("nan")])
def test_retention_must_be_positive(tmp_path, days):
    assert "retention must be a positive number" in refusal(str(tmp_path / "x.db"), retention_days=days)


def test_closing_leaves_nothing_running(location):
    async def use_and_close():
        store = await open_store(location)
        await store.save(OWNER, response("a", "queued"), [], None)
        await store.close()
        await store.close()
        assert len(asyncio.all_tasks()) == 1
        with pytest.raises(StoreError, match="closed"):
            await store.get(OWNER, "a")

    before = set(threading.enumerate())
    asyncio.run(use_and_close())
    assert set(threading.enumerate()) <= before
