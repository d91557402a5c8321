from functools import partial

import pytest
from langchain_core.exceptions import ContextOverflowError
from pydantic_ai.exceptions import ModelContextWindowExceededError

from tests.clients.drivers import DRIVERS, frameworks
from tests.clients.stage import ANSWER, ENGINE_FAILURE
from tests.support.server import APIS

pytestmark = pytest.mark.clients

# Qwen XML writes all three bare, so only the schema tells the string of digits from the number.
ARGUMENTS = {"postcode": "9008", "days": 3, "city": 'Tromsø "Nord"\n  by the 東京 pier'}
RESULT = "sleet until Tuesday"
OVERFLOW_ERRORS = {"langchain": ContextOverflowError, "pydantic-ai": ModelContextWindowExceededError}

each = partial(pytest.mark.parametrize, "driver", ids=lambda driver: driver.name)
both_modes = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


@pytest.fixture
def tool():
    def get_weather(city: str, postcode: str, days: int) -> str:
        """Look up the forecast."""
        get_weather.calls.append({"city": city, "postcode": postcode, "days": days})
        return RESULT

    get_weather.calls = []
    return get_weather


@each(DRIVERS)
@both_modes
def test_tool_loop(stage, driver, tool, stream):
    stage.play_tool_loop("get_weather", ARGUMENTS)
    assert driver.run(stage.url, tool, stream=stream) == ANSWER
    assert tool.calls == [ARGUMENTS]
    stage.check_second_prompt(RESULT, reasoning=driver.returns_reasoning)


@each([driver for driver in DRIVERS if not driver.returns_reasoning])
def test_the_history_cache_restores_reasoning_that_a_client_drops(stages, driver, tool):
    stage = stages(history="auto")
    stage.play_tool_loop("get_weather", ARGUMENTS)
    assert driver.run(stage.url, tool, stream=True) == ANSWER
    stage.check_second_prompt(RESULT)


@each([driver for driver in DRIVERS if driver.needs_store])
def test_a_client_that_cites_ids_is_told_when_there_is_no_store(stages, driver, tool):
    """This also shows that those drivers do cite ids."""
    stage = stages(store="none")
    stage.play_tool_loop("get_weather", ARGUMENTS)
    with pytest.raises(Exception, match="store"):
        driver.run(stage.url, tool, stream=True)
    assert len(stage.prompts) == 1


@each([driver for driver in DRIVERS if not driver.needs_store])
def test_half_an_answer_is_not_taken_for_success(stages, driver, tool):
    stage = stages()
    stage.play_until(stage.answering(), "and sleet")
    with pytest.raises(Exception, match=ENGINE_FAILURE):
        driver.run(stage.url, tool, stream=True)


@each([driver for driver in DRIVERS if not driver.needs_store])
def test_a_failure_inside_a_call_runs_no_tool(stages, driver, tool):
    stage = stages()
    stage.play_until(stage.calling("get_weather", ARGUMENTS), " pier")
    with pytest.raises(Exception, match=ENGINE_FAILURE):
        driver.run(stage.url, tool, stream=True)
    assert tool.calls == []


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("format", ["harmony", "qwen3_xml"])
@pytest.mark.parametrize("calls", ["whole", "live"])
def test_langchain_runs_a_cut_call_unless_calls_are_whole(stages, api, format, calls, tool):
    stage = stages(format, calls=calls)
    turn = stage.calling("get_weather", ARGUMENTS)
    stage.play(turn, stage.answering())
    frameworks.langchain(api, stage.url, tool, stream=True, max_tokens=stage.tokens_before(turn, " pier"))
    cut = ARGUMENTS | {"city": ARGUMENTS["city"].removesuffix(" pier")}
    assert tool.calls == {"whole": [], "live": [cut]}[calls]


@each([driver for driver in DRIVERS if not driver.needs_store])
def test_context_overflow_is_recognised(stages, driver, tool):
    with pytest.raises(Exception, match=r"prompt is too long: \d+ tokens > \d+ maximum") as caught:
        driver.run(stages(context_length=32).url, tool, stream=True)
    for library, error in OVERFLOW_ERRORS.items():
        assert isinstance(caught.value, error) or not driver.name.startswith(library)
