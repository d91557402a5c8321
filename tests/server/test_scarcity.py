"""The server when files or threads are scarce."""

import resource
import threading

from descant.runner import Runner
from tests.server.support import connect, fake_engine, metrics_of, raw_post, small_site
from tests.support.server import PATHS, request_for, server_process, wait_for


def test_the_usual_limit_on_open_files_is_raised(folder):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        with fake_engine() as fake, server_process(folder, "--engine", "vllm", "--engine-url", fake.url) as server:
            assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)[0] == min(hard, 1 << 20)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_no_prompt_is_prepared_for_a_client_that_has_left(monkeypatch):
    begun = []
    go_on = threading.Event()
    prepare = Runner.prepare

    def held(*arguments, **options):
        begun.append(1)
        go_on.wait(20)
        return prepare(*arguments, **options)

    monkeypatch.setattr(Runner, "prepare", held)
    large = raw_post(PATHS["chat"], request_for("chat", user="x" * 1_100_000))  # such requests take turns
    with small_site() as site, connect(site) as first:
        first.sendall(large)
        wait_for(lambda: begun)
        for _ in range(4):
            with connect(site) as leaving:
                leaving.sendall(large)
        wait_for(lambda: metrics_of(site)("requests_running") == 5)
        go_on.set()
        wait_for(lambda: metrics_of(site)("requests_total", error="abandoned") == 4)
    assert begun == [1]
