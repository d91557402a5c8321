import pytest

from tests.store.helpers import BlockingStore
from tests.support.postgres import postgres_cluster


@pytest.fixture(scope="session")
def cluster():
    with postgres_cluster() as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.programs)])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "responses.db")
    return request.getfixturevalue("cluster").new_database()


@pytest.fixture
def replica(location):
    """Opens one more store on the same database."""
    opened = []

    def open_one(**options):
        opened.append(BlockingStore(location, **options))
        return opened[-1]

    yield open_one
    for store in opened:
        store.close()


@pytest.fixture
def store(replica):
    return replica()
