from contextlib import ExitStack
from functools import cache

import pytest


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    """`sites(format)` is a running server with a SQLite store, shared by all tests."""
    from tests.support.server import site_of  # the SDKs are not installed beside the oracles

    with ExitStack() as stack:
        yield cache(
            lambda format: stack.enter_context(site_of(format, store=str(tmp_path_factory.mktemp("store") / "db")))
        )


@pytest.fixture
def harmony(sites):
    return sites("harmony")


@pytest.fixture
def hermes(sites):
    return sites("hermes")


@pytest.fixture
def qwen_xml(sites):
    return sites("qwen3_xml")
