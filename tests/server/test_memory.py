"""A request's memory is freed when it ends."""

import gc
import weakref

import pytest

from descant.runner import Runner
from tests.support.server import APIS, request_for, site_of, wait_for
from tests.support.turns import hermes_call


@pytest.fixture(scope="module")
def site():
    with site_of("hermes") as site:
        yield site


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("api", APIS)
def test_a_prompt_does_not_wait_for_the_garbage_collector(site, api, monkeypatch, no_collector):
    prompts = []
    prepare = Runner.prepare

    def watched(*arguments, **options):
        job = prepare(*arguments, **options)
        prompts.append(weakref.ref(job.prompt))
        return job

    monkeypatch.setattr(Runner, "prepare", watched)
    site.play(hermes_call()).read(api, request_for(api))
    (prompt,) = prompts
    wait_for(lambda: prompt() is None, 5)
