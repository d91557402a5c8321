"""SmolLM2-135M on the embedded engine. It is too small to be right, so these tests look at structure alone."""

import json

import pytest

from descant import Model
from descant.engines import EngineOptions, open_engine
from descant.server import serving
from tests.support.server import APIS, Client, request_for

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
UNIT = {
    "type": "object",
    "properties": {"unit": {"enum": ["C", "F"]}},
    "required": ["unit"],
    "additionalProperties": False,
}
TOOLS = [{"name": "get_weather", "parameters": UNIT}, {"name": "set_thermostat", "parameters": UNIT}]


@pytest.fixture(scope="module")
def real():
    engine = open_engine("embedded", model=MODEL, options=EngineOptions(parallel=1, context_length=2048, threads=1))
    with serving(Model.load(MODEL), engine) as url:
        yield Client(url)


@pytest.mark.parametrize("api", APIS)
def test_a_named_call_is_enforced(real, api):
    name = {"name": "set_thermostat"}
    choice = {"chat": {"type": "function", "function": name}, "responses": {"type": "function"} | name}
    body = request_for(api, tools=TOOLS, tool_choice=choice.get(api, {"type": "tool"} | name), temperature=0)
    reading = real.read(api, body)
    (call,) = reading.calls
    assert (reading.finish, call.name) == ("tool_calls", "set_thermostat")
    assert call.value in ({"unit": "C"}, {"unit": "F"})


def test_a_tool_loop_finds_its_first_turn_in_the_engine_s_cache(real):
    body = request_for("chat", tools=TOOLS, parallel_tool_calls=False, temperature=0, max_tokens=60)
    first = real.openai.chat.completions.create(**body, tool_choice="required")
    message = first.choices[0].message
    body["messages"] += [
        message.model_dump(),
        {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "7"},
    ]
    second = real.openai.chat.completions.create(**body | {"max_tokens": 8}, tool_choice="none")
    assert second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.total_tokens - 1


def test_a_structured_answer_is_enforced(real):
    answer_format = {"type": "json_schema", "json_schema": {"name": "unit", "schema": UNIT}}
    reading = real.read("chat", request_for("chat", tools=(), response_format=answer_format, temperature=0))
    assert json.loads(reading.text) in ({"unit": "C"}, {"unit": "F"})
