"""The streams that the other tests call correct, as the official SDKs see them."""

import json

import anthropic
import openai
import pytest
from anthropic.types import RawMessageStreamEvent
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from tests.check.server import Server, serving
from tests.check.streams import SAMPLE, events_of

MESSAGES = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def options():
    with serving(Server(lambda asked: SAMPLE)) as url:
        yield {"base_url": url, "api_key": "unused", "max_retries": 0}


@pytest.fixture
def client(options):
    options["base_url"] += "/v1"
    with openai.OpenAI(**options, http_client=openai.DefaultHttpxClient(trust_env=False)) as client:
        yield client


@pytest.mark.parametrize(
    ("api", "kind"),
    [("chat", ChatCompletionChunk), ("responses", ResponseStreamEvent), ("messages", RawMessageStreamEvent)],
    ids=["chat", "responses", "messages"],
)
def test_every_event_fits_the_sdks_types(api, kind):
    adapter = TypeAdapter(kind)
    for event in events_of(api, SAMPLE):
        assert event in ("[DONE]", {"type": "ping"}) or adapter.validate_python(event)


def test_chat(client):
    with client.chat.completions.stream(model="m", messages=MESSAGES) as stream:
        message = stream.get_final_completion().choices[0].message
    calls = tuple((call.function.name, call.function.arguments) for call in message.tool_calls)
    assert (message.reasoning, message.content, calls) == (SAMPLE.reasoning, SAMPLE.text, SAMPLE.calls)


def test_responses(client):
    with client.responses.stream(model="m", input=MESSAGES) as stream:
        reasoning, message, *calls = stream.get_final_response().output
    assert (reasoning.content[0].text, message.content[0].text) == (SAMPLE.reasoning, SAMPLE.text)
    assert tuple((call.name, call.arguments) for call in calls) == SAMPLE.calls


def test_messages(options):
    with (
        anthropic.Anthropic(**options, http_client=anthropic.DefaultHttpxClient(trust_env=False)) as client,
        client.messages.stream(model="m", messages=MESSAGES, max_tokens=99) as stream,
    ):
        thinking, text, *calls = stream.get_final_message().content
    assert (thinking.thinking, text.text) == (SAMPLE.reasoning, SAMPLE.text)
    assert [(call.name, call.input) for call in calls] == [(name, json.loads(text)) for name, text in SAMPLE.calls]
