import os
from contextlib import ExitStack
from functools import cache

import pytest

# Third-party clients run only under tests/clients/run, which installs them and takes the network away.
collect_ignore_glob = [] if os.environ.get("DESCANT_CLIENTS_ISOLATED") else ["test_*.py"]


@pytest.fixture(scope="session")
def stages(tmp_path_factory):
    """`stages(format, **settings)` is a running server, shared by all tests that ask for the same."""
    from descant.config import Policy
    from tests.clients.stage import Stage
    from tests.support.server import site_of

    @cache
    def stage(format="harmony", *, history="render", calls="live", **settings):
        # The history cache would restore reasoning by itself, and hide a client that loses it.
        policy = Policy(history=history, calls=calls)
        store = str(tmp_path_factory.mktemp("store") / "db")
        return Stage(
            stack.enter_context(
                site_of(format, **{"policy": policy, "store": store, "context_length": 131072} | settings)
            ),
            format,
        )

    with ExitStack() as stack:
        yield stage


@pytest.fixture(params=["harmony", "qwen3_xml"])
def stage(request, stages):
    return stages(request.param)
