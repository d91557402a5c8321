"""Servers that share a store, and servers that lose it."""

import os
import resource
import signal
import sys

import pytest

from descant.check import read_stream
from tests.server.support import HELLO, failure_in, fake_engine, read_past, small_site
from tests.support.postgres import PASSWORD, postgres_cluster
from tests.support.server import PATHS, SEAL_KEY, Answer, request_for, server_process, wait_for

BACKGROUND = request_for("responses", background=True, stream=True)


@pytest.fixture(scope="module")
def cluster():
    with postgres_cluster() as cluster:
        yield cluster


def begin(replica):
    """The path of a background response, and its stream up to the first text. The client then leaves."""
    with replica.open("POST", PATHS["responses"], BACKGROUND) as response:
        seen = Answer(200, {}, read_past(response, b"output_text.delta"))
    return f"/v1/responses/{seen.events[0]['response']['id']}", seen


def resume(replica, path, seen):
    rest = replica.send("GET", f"{path}?stream=true&starting_after={seen.events[-1]['sequence_number']}")
    return Answer(rest.status, {}, seen.body + rest.body)


@pytest.mark.parametrize("backend", ["sqlite", pytest.param("postgres", marks=pytest.mark.programs)])
def test_replicas_continue_resume_and_cancel_for_each_other_while_one_is_killed(backend, request, folder, tmp_path):
    store = request.getfixturevalue("cluster").new_database() if backend == "postgres" else tmp_path / "db"
    options = (folder, "--engine", "vllm", "--store", store, "--seal-key", SEAL_KEY.replace(",", ""), "--engine-url")
    with fake_engine() as fake, server_process(*options, fake.url) as one, server_process(*options, fake.url) as two:

        def converse(replica, text, previous=None):
            return replica.post("responses", request_for("responses", text, previous_response_id=previous)).json["id"]

        last = converse(one, "Third.", converse(two, "Second.", converse(one, "First.")))
        for writer, other in ((one, two), (two, one)):
            fake.delay = 0.02
            reading = read_stream("responses", resume(other, *begin(writer)).body)
            assert (reading.faults, reading.text) == ([], HELLO)
            fake.delay = 0
            fake.fail("stalls")
            path, _ = begin(writer)
            assert other.send("POST", f"{path}/cancel").json["status"] == "cancelled"
            fake.wait_until_idle()

        fake.fail("stalls", times=3)
        (followed, seen), (cancelled, _), (surviving, _) = begin(one), begin(one), begin(two)
        with two.open("GET", f"{followed}?stream=true") as response:
            begun = read_past(response, b"output_text.delta")
            one.stop(signal.SIGKILL)
            assert failure_in("responses", Answer(200, {}, begun + response.read()))
        assert failure_in("responses", resume(two, followed, seen))
        assert two.send("POST", f"{cancelled}/cancel").json["status"] == "failed"
        assert two.send("GET", surviving).json["status"] == "in_progress"
        assert two.send("POST", f"{surviving}/cancel").json["status"] == "cancelled"

        converse(two, "Fourth.", last)
        prompt = fake.tokens.decode(fake.bodies[-1]["prompt"])
        assert all(text in prompt for text in ("First.", "Second.", "Third.", "Fourth."))
        assert prompt.count(HELLO) == 3


def assert_only_the_store_fails(client, cause):
    for fields in ({}, {"stream": True}, {"background": True}):
        answer = client.post("responses", request_for("responses", os.urandom(20_000).hex(), **fields))
        assert answer.status == (200 if fields.get("stream") else 503)
        assert cause in failure_in("responses", answer)
        assert b"response.completed" not in answer.body
    for api in PATHS:
        assert client.read(api, request_for(api, store=False)).text == HELLO


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_store_that_cannot_grow_is_an_error_until_it_can(folder, script):
    """tests/store fills a real disk. Here the server's files may not grow, which needs no mount."""
    with server_process(folder, "--engine", "replay", "--script", script) as server:
        kept = server.post("responses", request_for("responses")).json
        unlimited = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, unlimited[1]))
        assert_only_the_store_fails(server, "the response store failed: disk I/O error")
        assert server.send("GET", f"/v1/responses/{kept['id']}").json == kept
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, unlimited)
        assert server.read("responses", request_for("responses", previous_response_id=kept["id"])).text == HELLO


@pytest.mark.programs
def test_a_lost_database_is_an_error_until_it_returns(cluster, log):
    with small_site(store=cluster.new_database()) as site:
        kept = site.post("responses", request_for("responses")).json
        with site.play("a" * 20, delay=0.05).open("POST", PATHS["responses"], BACKGROUND) as response:
            seen = Answer(200, {}, read_past(response, b"output_text.delta"))
            cluster.stop()
            last = Answer(200, {}, response.read()).events[-1]
        try:
            assert (last["type"], last["code"]) == ("error", "store_error")
            wait_for(lambda: log.line_of(response.headers["x-request-id"]))
            assert_only_the_store_fails(site.play(HELLO), "the database cannot be reached")
            assert site.send("GET", f"/v1/responses/{kept['id']}").status == 503
        finally:
            cluster.start()
        assert site.read("responses", request_for("responses", previous_response_id=kept["id"])).text == HELLO
        assert failure_in("responses", resume(site, f"/v1/responses/{seen.events[0]['response']['id']}", seen))
    assert PASSWORD not in "".join(log.lines)
