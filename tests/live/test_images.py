"""SmolVLM behind Descant on live vLLM."""

import json

import pytest

from tests.support.pictures import CAMERA, SMOLVLM, from_tool, from_user, picture
from tests.support.server import APIS, Client

pytestmark = pytest.mark.live("vllm-vision")

QUESTION = "What color is this image? Answer in one word."
JSON = {"content-type": "application/json"}
GREEDY = {"temperature": 0, "max_tokens": 8}


@pytest.mark.parametrize("colour", ["red", "blue"])
@pytest.mark.parametrize("api", APIS)
def test_it_names_a_colour_from_a_user_and_from_a_tool(server, api, colour):
    for body in (
        from_user(api, picture(colour), QUESTION, **GREEDY),
        from_tool(api, picture(colour), question=QUESTION, **GREEDY),
    ):
        assert colour in server.read(api, body).text.lower()


def test_the_prompt_is_that_of_the_engine_s_own_chat_route(server, engine_url):
    body = from_user("chat", picture("green"), QUESTION, **GREEDY, logprobs=True, return_token_ids=True)
    del body["tools"]
    theirs = Client(engine_url).post("chat", body | {"model": SMOLVLM}, JSON).json
    ours = server.post("chat", body).json
    assert ours["usage"]["prompt_tokens"] == theirs["usage"]["prompt_tokens"] > 64
    assert ours["choices"][0]["token_ids"] == theirs["choices"][0]["token_ids"]

    # The engine expands Descant's one placeholder to the very ids that its own route makes.
    expansion = {"token_ids": ours["prompt_token_ids"], "sampling_params": {"max_tokens": 1}, "return_token_ids": True}
    expansion["content_parts"] = [{"type": "image_url", "url": body["messages"][0]["content"][0]["image_url"]["url"]}]
    expanded = Client(engine_url).send("POST", "/inference/v1/generate", expansion, JSON)
    assert expanded.json["prompt_token_ids"] == theirs["prompt_token_ids"]


def test_a_forced_call_follows_its_grammar_beside_an_image(server):
    colour = {"type": "object", "properties": {"colour": {"enum": ["red", "blue"]}}, "required": ["colour"]}
    tool = CAMERA | {"parameters": colour | {"additionalProperties": False}, "strict": True}
    choice = {"type": "function", "function": {"name": tool["name"]}}
    body = from_user("chat", picture("blue"), "Which colour?", tools=[tool], tool_choice=choice, temperature=0)
    [call] = server.post("chat", body).json["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"])["colour"] in ("red", "blue")


def test_images_that_fill_the_context_are_an_overflow(server):
    error = server.post("chat", from_user("chat", *[picture("red")] * 17, QUESTION)).json["error"]
    assert error["code"] == "context_length_exceeded"
