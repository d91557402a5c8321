import json
import logging

import pytest

from tests.server.support import HELLO, Log, small_site
from tests.support import templates
from tests.support.small_models import small_folder


@pytest.fixture(scope="session")
def shared_site(tmp_path_factory):
    with small_site(store=str(tmp_path_factory.mktemp("store") / "db")) as site:
        yield site


@pytest.fixture
def site(shared_site):
    return shared_site.play(HELLO)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """The model of `small_site`, for `descant serve`."""
    return small_folder(tmp_path_factory.mktemp("model"), templates.HERMES)


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "script.json"
    path.write_text(json.dumps([HELLO]))
    return path


@pytest.fixture
def log(caplog):
    handler, loggers = Log(), [logging.getLogger(name) for name in ("descant", "uvicorn", "asyncio")]
    requests = logging.getLogger("descant.requests")  # a command that ran in this process has detached it
    propagated, requests.propagate = requests.propagate, True
    for logger in loggers:
        caplog.set_level(logging.DEBUG, logger.name)
        logger.addHandler(handler)
    yield handler
    requests.propagate = propagated
    for logger in loggers:
        logger.removeHandler(handler)
