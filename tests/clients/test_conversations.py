import asyncio

import agents
import pytest
from openai import AsyncOpenAI

from tests.clients.drivers.sdks import MODEL
from tests.clients.stage import ANSWER, PREAMBLE, QUESTION, REASONING

pytestmark = pytest.mark.clients

RESULT = "sleet until Tuesday"
FOLLOW_UP = "And the day after?"


@agents.function_tool
def get_weather(city: str) -> str:
    """Look up the forecast."""
    return RESULT


@pytest.mark.parametrize("way", ["session", "conversation_id"])
def test_the_agents_sdk_remembers_a_run_in_a_conversation(stage, way):
    async def run_twice():
        async with AsyncOpenAI(base_url=f"{stage.url}/v1", api_key="none", max_retries=0) as client:
            agent = agents.Agent("forecaster", model=agents.OpenAIResponsesModel(MODEL, client), tools=[get_weather])
            session = agents.OpenAIConversationsSession(openai_client=client)
            assert await session.get_items() == []
            memory = {"session": session} if way == "session" else {"conversation_id": session.session_id}
            assert (await agents.Runner.run(agent, QUESTION, **memory)).final_output == ANSWER
            assert (await agents.Runner.run(agent, FOLLOW_UP, **memory)).final_output == "Sun."
            assert (await session.pop_item())["content"][0]["text"] == "Sun."
            assert "Sun." not in str(await session.get_items())
            await session.clear_session()

    stage.play(stage.calling("get_weather", {"city": "Oslo"}), stage.answering(), stage.answering("Sun."))
    asyncio.run(run_twice())
    _, in_the_loop, last = stage.prompts
    assert in_the_loop.count(REASONING) == 1
    parts = [QUESTION, PREAMBLE, RESULT, ANSWER, FOLLOW_UP]
    assert [last.count(part) for part in parts] == [1] * len(parts)
    assert sorted(parts, key=last.index) == parts
