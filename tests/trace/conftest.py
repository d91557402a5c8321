import pytest


@pytest.fixture(scope="session")
def studio(tmp_path_factory):
    """A recording server with a store. Its model writes Hermes in a vocabulary of little more than bytes."""
    from tests.support import templates
    from tests.support.small_models import small_model
    from tests.trace.recording import studio_of  # the SDKs are not installed beside the oracles

    folder = tmp_path_factory.mktemp("studio")
    with studio_of(small_model(templates.HERMES), folder / "traces", store=str(folder / "db")) as studio:
        yield studio
