import shutil

import pytest

PATIENCE = 15_000  # milliseconds; only a failure waits this long


@pytest.fixture(scope="session")
def studio(tmp_path_factory):
    """A recording server with a store. Its model writes Hermes in a vocabulary of little more than bytes."""
    from tests.support import templates
    from tests.support.small_models import small_model
    from tests.trace.recording import studio_of  # the SDKs are not installed beside the oracles

    folder = tmp_path_factory.mktemp("studio")
    with studio_of(small_model(templates.HERMES), folder / "traces", store=str(folder / "db")) as studio:
        yield studio


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need chromium on PATH"
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_page(browser):
    """Opens a file, and waits for a selector. The test fails if the page logs anything, throws, or asks for more."""
    opened, problems = [], []
    page = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True)
    page.set_default_timeout(PATIENCE)
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url in opened or problems.append(request.url))

    def open_page(path, selector):
        opened.append(path.as_uri())
        page.goto(path.as_uri())
        page.wait_for_selector(selector)
        return page

    yield open_page
    page.close()
    assert problems == []
