"""What a recording server writes, and what it leaves alone."""

import errno
import json
import logging
import multiprocessing
import os
from datetime import UTC, datetime, timedelta

import pytest

from descant.errors import SetupError
from descant.trace.folder import TraceFolder, file_name
from tests.support import templates
from tests.support.server import WEATHER, request_for, server_process, wait_for
from tests.support.small_models import small_folder, small_model
from tests.trace.recording import CALL, run_replay, studio_of


def name(number):
    return file_name(datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=number), f"req_{number:032x}")


def traces(folder):
    return sorted(path.name for path in folder.glob("2030*Z-req_*.trace.json") if not path.is_symlink())


def test_the_oldest_traces_go_first(tmp_path):
    folder = TraceFolder(tmp_path, 1000)
    for number in range(50):
        folder.add(name(number), b"x" * 100)
        kept = traces(tmp_path)
        assert min(number + 1, 9) <= len(kept) <= 10
        assert kept == [name(older) for older in range(number + 1 - len(kept), number + 1)]


def test_nothing_else_is_deleted(tmp_path):
    others = [tmp_path / other for other in ("0.trace.json", "notes.txt", f"keep-{name(0)}", f"{name(0)}.bak")]
    for other in others:
        other.write_bytes(b"x" * 500)
    (tmp_path / name(1)).mkdir()
    (tmp_path / name(2)).symlink_to(others[0])
    folder = TraceFolder(tmp_path, 100)
    for number in (3, 4):
        folder.add(name(number), b"x" * 100)
    assert all(path.exists() for path in [*others, tmp_path / name(1), tmp_path / name(2), tmp_path / name(4)])
    assert not (tmp_path / name(3)).exists()


def test_a_restart_with_a_smaller_bound(tmp_path):
    folder = TraceFolder(tmp_path, 1000)
    for number in range(8):
        folder.add(name(number), b"x" * 100)
    TraceFolder(tmp_path, 300)
    assert traces(tmp_path) == [name(5), name(6), name(7)]


def test_a_folder_that_the_user_has_emptied(tmp_path):
    folder = TraceFolder(path := tmp_path / "traces", 300)
    for number in range(3):
        folder.add(name(number), b"x" * 100)
    for file in path.iterdir():
        file.unlink()
    path.rmdir()
    folder.add(name(3), b"x" * 100)
    folder.add(name(4), b"x" * 100)
    assert traces(path) == [name(3), name(4)]


def test_a_trace_over_the_bound_evicts_nothing(tmp_path):
    folder = TraceFolder(tmp_path, 100)
    folder.add(name(0), b"x")
    with pytest.raises(OSError, match="--record-mb"):
        folder.add(name(1), b"x" * 101)
    assert traces(tmp_path) == [name(0)]


def fill(path, first):
    folder = TraceFolder(path, 20_000)
    for number in range(first, 300, 3):
        folder.add(name(number), b"x" * 100)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_workers_share_the_bound(tmp_path):
    workers = [multiprocessing.get_context("fork").Process(target=fill, args=(tmp_path, first)) for first in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    assert 180 <= len(traces(tmp_path)) <= 200
    assert int((tmp_path / ".descant-total").read_text()) == 100 * len(traces(tmp_path))


def test_a_file_in_the_way_is_named_at_start_up(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match=r"--record: cannot keep traces in .*file"):
        TraceFolder(tmp_path / "file", 100)


def test_traces_are_private_and_hold_no_credentials(tmp_path):
    fetch = {"name": "fetch", "parameters": {"type": "object", "properties": {"headers": {"type": "string"}}}}
    body = request_for("responses", tools=[fetch], api_key="SECRET-1")
    body["tools"].append({"type": "mcp", "authorization": "SECRET-2", "headers": {"x": "SECRET-3"}})
    with studio_of(small_model(templates.HERMES), tmp_path / "new", api_keys=("SECRET-4",)) as studio:
        assert studio.post("responses", body).status == 401
        studio.key = "SECRET-4"
        assert studio.post("responses", body, {"cookie": "SECRET-5"}).status == 200
        studio.post("messages", request_for("messages", mcp_servers=[{"authorization_token": "SECRET-6"}]))
        studio.send("POST", "/v1/messages/count_tokens", request_for("messages"))
    first, second = sorted(studio.folder.glob("*.trace.json"))
    assert "SECRET" not in first.read_text() + second.read_text()
    assert json.loads(first.read_text())["request"]["body"]["tools"][0]["parameters"] == fetch["parameters"]
    assert {path.stat().st_mode & 0o077 for path in (studio.folder, *studio.folder.iterdir())} == {0}


def test_a_full_disk_fails_no_request(tmp_path, monkeypatch, caplog):
    def full(path, *_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with studio_of(small_model(templates.HERMES), tmp_path) as studio, caplog.at_level(logging.WARNING, "descant"):
        with monkeypatch.context() as patch:
            patch.setattr(type(tmp_path), "replace", full)
            assert studio.play("Hello.").read("chat", request_for("chat"))
            wait_for(lambda: "no trace was written: [Errno 28]" in caplog.text)
        _, path = studio.record("chat", request_for("chat"))
    assert [file.name for file in tmp_path.iterdir() if not file.name.endswith(("lock", "total"))] == [path.name]


def test_from_serve_to_replay_without_the_model(tmp_path):
    model, script = small_folder(tmp_path / "model", templates.HERMES), tmp_path / "script.txt"
    script.write_text(CALL)
    options = ("--engine", "replay", "--script", script, "--record", tmp_path / "traces", "--record-mb", 1)
    with server_process(model, *options) as server:
        server.read("chat", request_for("chat", tools=[WEATHER]))
    model.rename(tmp_path / "gone")
    [trace] = (tmp_path / "traces").glob("*.trace.json")
    done = run_replay(trace, "--batch-size", "1-4", "--html", tmp_path / "page.html")
    assert (done.returncode, done.stderr) == (0, "")
    assert 'call get_weather: ok\n  {"city": "Oslo"}\nfinish: tool_calls\n\nThe replay is the same' in done.stdout
    assert (tmp_path / "page.html").stat().st_mode & 0o077 == 0
