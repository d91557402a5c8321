"""The Python agent frameworks, which run the loop themselves."""

import asyncio

import agents
import pydantic_ai as pydantic
from anthropic import AsyncAnthropic
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.clients.drivers.sdks import MODEL
from tests.clients.stage import QUESTION

_INSTRUCTIONS = "Be brief."


def openai_agents(api, url, tool, *, stream, **options):
    async def run():
        async with _client(api, url) as client:
            kind = {"chat": agents.OpenAIChatCompletionsModel, "responses": agents.OpenAIResponsesModel}[api]
            tools = [agents.function_tool(tool)]
            agent = agents.Agent("forecaster", instructions=_INSTRUCTIONS, model=kind(MODEL, client), tools=tools)
            if not stream:
                return (await agents.Runner.run(agent, QUESTION, **options)).final_output
            result = agents.Runner.run_streamed(agent, QUESTION, **options)
            await _drain(result.stream_events())
            return result.final_output

    return asyncio.run(run())


def pydantic_ai(api, url, tool, *, stream, **settings):
    async def run():
        async with _client(api, url) as client:
            if api == "messages":
                model = AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=client))
            else:
                kind = {"chat": OpenAIChatModel, "responses": OpenAIResponsesModel}[api]
                model = kind(MODEL, provider=OpenAIProvider(openai_client=client))
            agent = pydantic.Agent(model, instructions=_INSTRUCTIONS, tools=[tool], model_settings=settings)
            handler = (lambda _context, events: _drain(events)) if stream else None
            return (await agent.run(QUESTION, event_stream_handler=handler)).output

    return asyncio.run(run())


def langchain(api, url, tool, *, stream, **options):
    options |= {"model": MODEL, "api_key": "none", "max_retries": 0, "streaming": stream}
    if api == "messages":
        model = ChatAnthropic(base_url=url, **options)
    else:
        model = ChatOpenAI(base_url=f"{url}/v1", use_responses_api=api == "responses", **options)
    agent = create_agent(model, [tool], system_prompt=_INSTRUCTIONS)
    return agent.invoke({"messages": [QUESTION]}, {"recursion_limit": 8})["messages"][-1].text


def _client(api, url):
    if api == "messages":
        return AsyncAnthropic(base_url=url, api_key="none", max_retries=0)
    return AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)


async def _drain(events):
    async for _ in events:
        pass
