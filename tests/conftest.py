import gc
import re
from contextlib import ExitStack
from functools import cache

import pytest


def pytest_configure():
    # What the tests load and compile stays to the end. With Python's thresholds it is walked again and again.
    gc.set_threshold(50_000, 10, 10)
    # A process of Descant has a few formats. Here all formats' patterns, several thousand, would evict one another.
    re._MAXCACHE = 100_000


def pytest_collection_finish():
    gc.freeze()  # the modules and the tests themselves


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
