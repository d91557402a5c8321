"""`descant serve` as a process: signals and workers."""

import os
import select
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPException
from pathlib import Path

import pytest

from descant.check import read_stream
from tests.server.support import (
    HELLO,
    connect,
    failure_in,
    fake_engine,
    metrics_of,
    raw_post,
    read_past,
    read_to_end,
    small_site,
)
from tests.support.server import APIS, PATHS, Answer, request_for, server_process, wait_for

BACKGROUND = request_for("responses", background=True)


@pytest.fixture
def fake():
    with fake_engine() as fake:
        yield fake


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "responses.db")


@pytest.fixture
def serve(folder, fake, store):
    return lambda *more: server_process(folder, "--engine", "vllm", "--engine-url", fake.url, "--store", store, *more)


def refuses_connections(server):
    with suppress(ConnectionError), connect(server):
        return False
    return True


def test_kill_9_keeps_what_was_acknowledged_and_fails_what_was_running(serve, fake, store):
    acknowledged = []

    def ask_until_killed(stream):
        with suppress(OSError, AssertionError, HTTPException):
            while True:
                with server.open("POST", PATHS["responses"], request_for("responses", stream=stream)) as response:
                    answer = Answer(200, {}, read_past(response, b"response.completed") if stream else response.read())
                    acknowledged.append(answer.events[-1]["response"] if stream else answer.json)

    with serve() as server, ThreadPoolExecutor(2) as threads:
        fake.fail("stalls")
        with server.open("POST", PATHS["responses"], BACKGROUND | {"stream": True}) as response:
            seen = Answer(200, {}, read_past(response, b"output_text.delta"))
        threads.map(ask_until_killed, (True, False))
        try:
            wait_for(lambda: len(acknowledged) >= 12)
        finally:
            server.stop(signal.SIGKILL)

    with small_site(store=store) as restarted:
        for response in acknowledged:
            assert restarted.send("GET", f"/v1/responses/{response['id']}").json == response
        path = f"/v1/responses/{seen.events[0]['response']['id']}"
        rest = restarted.send("GET", f"{path}?stream=true&starting_after={seen.events[-1]['sequence_number']}")
        assert failure_in("responses", Answer(200, {}, seen.body + rest.body))
        assert restarted.send("GET", path).json["status"] == "failed"


def test_sigterm_lets_replies_finish(serve, fake, store):
    fake.delay = 0.08
    with serve() as server, ThreadPoolExecutor(6) as threads, connect(server) as idle:
        replies = [
            threads.submit(server.read, api, request_for(api), stream=stream)
            for api in APIS
            for stream in (True, False)
        ]
        queued = server.post("responses", BACKGROUND).json
        wait_for(lambda: len(fake.bodies) == 7)
        server.process.terminate()
        wait_for(lambda: refuses_connections(server))
        assert fake.running
        assert read_to_end(idle) == b""
        assert [reply.result().text for reply in replies] == [HELLO] * 6
        assert server.process.wait(20) == 0
    with small_site(store=store) as restarted:
        assert restarted.send("GET", f"/v1/responses/{queued['id']}").json["status"] == "completed"


def test_past_the_drain_timeout_every_reply_ends_in_an_error(serve, fake, store):
    cases = [(api, stream) for api in APIS for stream in (True, False)]
    with small_site(store=store) as other, serve("--drain-timeout", 0.3) as server, ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(7))
        fake.fail("stalls", times=7)
        answers = [threads.submit(server.post, api, request_for(api, stream=stream)) for api, stream in cases]
        queued = server.post("responses", BACKGROUND).json
        foreign = other.play(HELLO, delay=60).post("responses", BACKGROUND).json
        following = threads.submit(server.send, "GET", f"/v1/responses/{foreign['id']}?stream=true")
        unfinished = stack.enter_context(connect(server))
        unfinished.sendall(raw_post(PATHS["chat"], request_for("chat"))[:-1])
        wait_for(lambda: fake.running == 7 and metrics_of(server)("requests_running") == 9)

        assert server.stop() == 0
        for (api, _), answer in zip(cases, answers, strict=True):
            assert "shut down" in failure_in(api, answer.result())
        assert read_to_end(unfinished).startswith(b"HTTP/1.1 503")
        assert following.result().events[-1]["code"] == "shutting_down"
        assert "shut down" in other.send("GET", f"/v1/responses/{queued['id']}").json["error"]["message"]
        assert other.send("POST", f"/v1/responses/{foreign['id']}/cancel").json["status"] == "cancelled"
    fake.wait_until_idle()
    assert "Traceback" not in "".join(server.log)


def children_of(server):
    pid = server.process.pid
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def workers_of(server):
    return [pid for pid in children_of(server) if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]


def ask_worker(server, chosen, api):
    """The others are paused, so that only the chosen one can take the connection."""
    others = [pid for pid in workers_of(server) if pid != chosen]
    for pid in others:
        os.kill(pid, signal.SIGSTOP)
    try:
        assert server.read(api, request_for(api, store=False)).text == HELLO
        return metrics_of(server)("requests_total", status="200", route=PATHS[api])
    finally:
        for pid in others:
            os.kill(pid, signal.SIGCONT)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_share_metrics_are_replaced_and_end_with_their_parent(serve, fake):
    with serve("--workers", 2, "--store", "none") as server:
        first, second = workers_of(server)
        assert [ask_worker(server, pid, "chat") for pid in (first, second, first)] == [1, 2, 3]

        os.kill(first, signal.SIGKILL)
        assert server.read("messages", request_for("messages")).text == HELLO
        [third] = wait_for(lambda: set(workers_of(server)) - {first, second})
        assert ask_worker(server, third, "chat") == 4

        # One worker is serving a stream, and the other is waiting for an engine that is not ready.
        fake.delay = 0.05
        os.kill(third, signal.SIGKILL)
        with server.open("POST", PATHS["chat"], request_for("chat", stream=True)) as response:
            fake.loading = 10**9
            wait_for(lambda: "waiting up to" in "".join(server.log))
            children = [os.pidfd_open(pid) for pid in children_of(server)]
            server.process.kill()
            assert read_stream("chat", response.read()).text == HELLO
        for child in children:
            assert select.select([child], [], [], 20)[0]
            os.close(child)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_replacement_that_cannot_start_does_not_end_the_other_workers(serve, fake):
    with serve("--workers", 2, "--store", "none", "--start-timeout", 0.5) as server:
        fake.loading = 10**9
        os.kill(workers_of(server)[0], signal.SIGKILL)
        wait_for(lambda: "no engine was ready" in "".join(server.log), 60)
        fake.loading, fake.delay = 0, 0.05
        with server.open("POST", PATHS["chat"], request_for("chat", stream=True)) as response:
            server.process.terminate()
            assert read_stream("chat", response.read()).text == HELLO
        assert server.process.wait(20) == 0
