"""A real tool-trained model, left free to choose, calls a tool and uses the result through the server."""

from contextlib import ExitStack

import pytest

from descant import Model
from descant.engines import EngineOptions, open_engine
from descant.server import serving
from tests.support.granite import GRANITE, QUESTION, granite_gguf, tool_loop
from tests.support.mcp_server import weather_server
from tests.support.programs import llama_server
from tests.support.server import APIS, Client, settings_for_tests

pytestmark = pytest.mark.programs


@pytest.fixture(scope="module")
def weather():
    with weather_server() as server:
        yield server


@pytest.fixture(scope="module", params=["embedded", "llamacpp"])
def url(request, weather):
    with ExitStack() as stack:
        urls = []
        if request.param == "llamacpp":
            urls.append(stack.enter_context(llama_server(granite_gguf(), "--ctx-size", "2048")))
        options = EngineOptions(threads=1, context_length=2048)
        engine = open_engine(request.param, model=GRANITE, urls=urls, options=options)
        settings = settings_for_tests(mcp_servers=(weather.url,))
        yield stack.enter_context(serving(Model.load(GRANITE), engine, **settings))


@pytest.mark.parametrize("api", APIS)
def test_granite_completes_a_tool_loop(url, api):
    assert "Oslo" in tool_loop(url, api).answer


@pytest.mark.parametrize("url", ["llamacpp"], indirect=True)
def test_granite_calls_a_tool_of_an_mcp_server(url, weather):
    weather.cities.clear()
    tool = {"type": "mcp", "server_label": "sky", "server_url": weather.url, "require_approval": "never"}
    responses = Client(url).openai.with_options(timeout=300).responses
    response = responses.create(model=GRANITE, input=QUESTION, tools=[tool], temperature=0, max_output_tokens=100)
    assert [item.type for item in response.output] == ["mcp_list_tools", "mcp_call", "message"]
    assert weather.cities == ["Oslo"]
    assert "17" in response.output_text
