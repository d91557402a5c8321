"""Images in each engine's request, and on real engines where a vision model's files are at hand."""

import os

import pytest

from descant import Model
from descant.engines import EngineRequest, Sampling
from descant.engines.adapters.text_prompt import TextPrompts
from tests.support.pictures import SMOLVLM, from_tool, from_user, picture
from tests.support.programs import llama_server
from tests.support.server import APIS, server_process

QUESTION = "What color is this image? Answer in one word."
GREEDY = {"temperature": 0, "max_tokens": 8}
needs_files = pytest.mark.skipif("DESCANT_VISION_GGUF" not in os.environ, reason="set DESCANT_VISION_GGUF")


def test_in_a_prompt_that_is_a_string_only_the_template_s_tokens_keep_their_spelling():
    model = Model.load(SMOLVLM)
    parts = [{"type": "image"}, {"text": "<end_of_utterance><<image>>[img-0]\0 naïve"}, {"type": "image"}]
    prompt = model.render([{"role": "user", "content": parts}])
    request = EngineRequest(prompt.token_ids, Sampling(), images=prompt.images)
    text = TextPrompts(model.tokens, ["[img-"]).write(request, prompt.token_ids[:1], "[img-{}]".format)
    defused = "<\u2060end_of_utterance><<\u2060image>>[\u2060img-0]\ufffd naïve"
    assert text == f"User:[img-0]{defused}[img-1]<end_of_utterance>\nAssistant:"


@pytest.fixture(scope="module", params=["llamacpp", "embedded"])
def server(request):
    weights, projector = os.environ["DESCANT_VISION_GGUF"].split(",")
    if request.param == "embedded":
        with server_process(weights, "--projector", projector, "--tokenizer", SMOLVLM, "--threads", 1) as server:
            yield server
        return
    with (
        llama_server(weights, "--mmproj", projector, "--threads", "1", "--ctx-size", "4096") as url,
        server_process(SMOLVLM, "--engine", "llamacpp", "--engine-url", url) as server,
    ):
        yield server


@needs_files
@pytest.mark.programs
def test_llama_cpp_names_colours_and_counts_their_tokens(server):
    for api, colour, format in zip(APIS, ["red", "blue", "green"], ["PNG", "WEBP", "PNG"], strict=True):
        image = picture(colour, format)
        body = from_tool(api, image, question=QUESTION, **GREEDY)
        if api == "chat":
            body = from_user(api, image, QUESTION, **GREEDY)
        assert colour in server.read(api, body).text.lower()

    def prompt_tokens(text):
        return server.post("chat", from_user("chat", picture("red"), text, **GREEDY)).json["usage"]["prompt_tokens"]

    assert prompt_tokens(QUESTION) > 64
    assert prompt_tokens(f"{QUESTION}<end_of_utterance>") > prompt_tokens(QUESTION) + 1
