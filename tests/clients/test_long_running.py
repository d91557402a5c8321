"""Compaction, and MCP tools that the server runs, with the agents that ask for them."""

import asyncio

import agents
import openai
import pytest

from tests.clients.stage import ANSWER, QUESTION
from tests.clients.test_codex import PROVIDER, Codex, answer
from tests.support.mcp_server import weather_server

pytestmark = pytest.mark.clients

INSTRUCTIONS = "You forecast for sailors."
SUMMARY = "The harbour master was asked, and expects a gale."
RESULT = "It is 17 degrees."


@pytest.fixture(scope="module")
def running():
    with weather_server() as server:
        yield server


@pytest.fixture
def weather(running):
    running.cities.clear()
    return running


@pytest.fixture
def stage(stages, running):
    return stages(mcp_servers=(running.url,))


@pytest.mark.parametrize("websocket", [False, True], ids=["http", "websocket"])
def test_codex_goes_on_from_a_remote_compaction(stage, tmp_path, websocket):
    long_result = stage.calling("exec_command", {"cmd": "seq 50000 53000", "login": False})
    after = stage.calling("exec_command", {"cmd": "echo day $((6 * 7))", "login": False})
    stage.play(long_result, stage.answering(SUMMARY), after, stage.answering())
    settings = {
        f"{PROVIDER}.capabilities.remote_compaction": "v2",
        f"{PROVIDER}.supports_websockets": websocket,
        "model_auto_compact_token_limit": 5000,
    }
    assert answer(Codex(tmp_path).run(stage, settings)) == ANSWER

    first, asking, resumed, last = stage.prompts
    assert "52999" in asking
    assert "Write a summary of the conversation" in asking  # Descant's words, and not Codex's own
    assert "52999" not in resumed
    assert QUESTION in resumed
    for part in ("You are a coding assistant.", "type exec_command =", "type apply_patch =", "<environment_context>"):
        assert resumed.count(part) == first.count(part) == 1, part
    assert resumed.count(SUMMARY) == last.count(SUMMARY) == 1
    assert "day 42" in last


def with_agent(stage, work, *tools):
    async def run():
        async with openai.AsyncOpenAI(base_url=f"{stage.url}/v1", api_key="none", max_retries=0) as client:
            model = agents.OpenAIResponsesModel("m", client)
            return await work(
                agents.Agent("forecaster", instructions=INSTRUCTIONS, model=model, tools=[*tools]), client
            )

    return asyncio.run(run())


async def streamed(agent, input, **options):
    result = agents.Runner.run_streamed(agent, input, **options)
    async for _ in result.stream_events():
        pass
    return result


def hosted(weather, approval):
    config = {"type": "mcp", "server_label": "sky", "server_url": weather.url, "require_approval": approval}
    return agents.HostedMCPTool(config)


both_modes = pytest.mark.parametrize("run", [streamed, agents.Runner.run], ids=["streamed", "whole"])


@both_modes
def test_the_agents_sdk_has_a_hosted_tool_run(stage, weather, run):
    async def ask(agent, _client):
        return (await run(agent, QUESTION)).final_output

    stage.play_tool_loop("mcp__sky__get_weather", {"city": "Oslo"})
    assert with_agent(stage, ask, hosted(weather, "never")) == ANSWER
    assert weather.cities == ["Oslo"]
    stage.check_second_prompt(RESULT)


@both_modes
@pytest.mark.parametrize("approve", [True, False], ids=["approved", "rejected"])
def test_a_hosted_tool_runs_once_and_only_if_approved(stage, weather, run, approve):
    async def ask_twice(agent, _client):
        session = agents.SQLiteSession("forecast")
        paused = await run(agent, QUESTION, session=session)
        assert weather.cities == []
        [request] = paused.interruptions
        state = paused.to_state()
        if approve:
            state.approve(request)
        else:
            state.reject(request)
        first = await run(agent, state, session=session)
        second = await run(agent, "Sure?", session=session)
        session.close()
        return first.final_output, second.final_output

    stage.play(stage.calling("mcp__sky__get_weather", {"city": "Oslo"}), stage.answering(), stage.answering("Yes."))
    assert with_agent(stage, ask_twice, hosted(weather, "always")) == (ANSWER, "Yes.")
    assert weather.cities == ["Oslo"] * approve
    outcome = RESULT if approve else "The user did not allow this call."
    assert [prompt.count(outcome) for prompt in stage.prompts] == [0, 1, 1]


@pytest.mark.parametrize("mode", ["input", "previous_response_id"])
def test_the_agents_sdks_session_goes_on_from_a_summary(stage, weather, mode):
    async def ask_twice(agent, client):
        items = agents.SQLiteSession("forecast")
        session = agents.OpenAIResponsesCompactionSession("forecast", items, client=client, compaction_mode=mode)
        await agents.Runner.run(agent, QUESTION, session=session)
        await session.run_compaction({"force": True})
        second = await agents.Runner.run(agent, "Sure?", session=session)
        items.close()
        return second.final_output

    call = stage.calling("mcp__sky__get_weather", {"city": "Oslo"})
    stage.play(call, stage.answering(), stage.answering(SUMMARY), stage.answering("Yes."))
    assert with_agent(stage, ask_twice, hosted(weather, "never")) == "Yes."
    *_, asking, resumed = stage.prompts
    assert [asking.count(part) for part in (QUESTION, RESULT, ANSWER)] == [1, 1, 1]
    assert [resumed.count(part) for part in (INSTRUCTIONS, "mcp__sky__get_weather", SUMMARY, "Sure?")] == [1, 1, 1, 1]
    assert RESULT not in resumed
    assert weather.cities == ["Oslo"]
