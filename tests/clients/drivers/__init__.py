"""Each library's own tool loop. A driver takes the server's root URL and a tool, and gives the final answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tests.clients.drivers import ai_sdk, frameworks, sdks


@dataclass(frozen=True)
class Driver:
    name: str
    run: Callable
    returns_reasoning: bool = True
    needs_store: bool = False


def _ai_sdk(variant, **traits):
    return Driver(f"ai-sdk-{variant}", partial(ai_sdk.run, variant), **traits)


DRIVERS = [
    Driver("openai-chat", sdks.openai_chat),
    Driver("openai-responses", partial(sdks.openai_responses, store=False)),
    Driver("openai-responses-previous-id", partial(sdks.openai_responses, store=True), needs_store=True),
    Driver("anthropic-messages", sdks.anthropic_messages),
    Driver("openai-agents-chat", partial(frameworks.openai_agents, "chat")),
    Driver("openai-agents-responses", partial(frameworks.openai_agents, "responses")),
    Driver(
        "openai-agents-responses-previous-id",
        partial(frameworks.openai_agents, "responses", auto_previous_response_id=True),
        needs_store=True,
    ),
    Driver("pydantic-ai-chat", partial(frameworks.pydantic_ai, "chat")),
    Driver("pydantic-ai-responses", partial(frameworks.pydantic_ai, "responses")),
    Driver(
        "pydantic-ai-responses-previous-id",
        partial(frameworks.pydantic_ai, "responses", openai_previous_response_id="auto"),
        needs_store=True,
    ),
    Driver("pydantic-ai-messages", partial(frameworks.pydantic_ai, "messages")),
    Driver("langchain-chat", partial(frameworks.langchain, "chat"), returns_reasoning=False),
    Driver("langchain-responses", partial(frameworks.langchain, "responses")),
    Driver("langchain-responses-store-false", partial(frameworks.langchain, "responses", store=False)),
    Driver(
        "langchain-responses-previous-id",
        partial(frameworks.langchain, "responses", use_previous_response_id=True),
        needs_store=True,
    ),
    Driver("langchain-messages", partial(frameworks.langchain, "messages")),
    _ai_sdk("chat", returns_reasoning=False),
    _ai_sdk("compatible-chat"),
    _ai_sdk("responses-item-reference", needs_store=True),
    _ai_sdk("responses-store-false"),
    _ai_sdk("messages"),
]
