"""Images in each engine's request, and on real engines where a vision model's files are at hand."""

import os
from contextlib import ExitStack, contextmanager

import pytest

from descant import Model
from descant.engines import EngineRequest, Sampling, open_engine
from descant.engines.adapters.text_prompt import TextPrompts
from descant.server import serving
from tests.support.fake_engines import FakeEngine
from tests.support.pictures import SMOLVLM, from_tool, from_user, picture, url_of
from tests.support.programs import llama_server, ollama_server
from tests.support.server import APIS, Client, server_process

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


@pytest.fixture(scope="module", params=["llamacpp", "embedded", *["ollama"] * ("DESCANT_OLLAMA" in os.environ)])
def server(request):
    kind = request.param
    weights, projector = os.environ["DESCANT_VISION_GGUF"].split(",")
    engines = {
        "llamacpp": lambda: llama_server(weights, "--mmproj", projector, "--threads", "1", "--ctx-size", "4096"),
        "ollama": lambda: ollama_server(weights, projector),
    }
    with ExitStack() as stack:
        arguments = [weights, "--projector", projector, "--threads", 1]
        if kind in engines:
            arguments = [SMOLVLM, "--engine", kind, "--engine-url", stack.enter_context(engines[kind]())]
        yield stack.enter_context(server_process(*arguments))


@needs_files
@pytest.mark.programs
def test_smolvlm_names_colours_and_counts_their_tokens(server):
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


@contextmanager
def behind_descant(protocol, **settings):
    model = Model.load(SMOLVLM)
    fake = FakeEngine(protocol, model.tokens, model.encode, [" Red.<end_of_utterance>"], **settings)
    with fake, serving(model, open_engine(fake.kind, model=SMOLVLM, urls=[fake.url])) as url:
        yield fake, Client(url)


@pytest.mark.parametrize(
    ("protocol", "option"),
    [("vllm", "--enable-scale-out"), ("sglang", "--enable-multimodal"), ("llamacpp", "--mmproj"), ("ollama", "FROM")],
)
def test_an_engine_that_takes_no_images_has_its_option_named(protocol, option):
    with behind_descant(protocol) as (_, client):
        assert option in client.post("chat", from_user("chat", picture("red"))).json["error"]["message"]
        assert client.post("chat", from_tool("chat", picture("red"))).headers["x-descant-ignored"] == "images"


def test_sglang_gets_text_beside_images_with_one_placeholder_for_each():
    with behind_descant("sglang", tokens_per_image=10) as (fake, client):
        client.post("chat", from_user("chat", picture("red"), "<image> <video>"))
        client.post("chat", from_user("chat", "Hi"))
    seeing, plain = fake.bodies
    assert seeing["text"] == "<|im_start|>User:<image><\u2060image> <\u2060video><end_of_utterance>\nAssistant:"
    assert ("input_ids" in seeing, "input_ids" in plain, "text" in plain) == (False, True, False)


def test_sglang_gets_ids_beside_images_where_its_own_chat_route_sends_them():
    with behind_descant("sglang", tokens_per_image=10, architectures=["KimiK3ForConditionalGeneration"]) as both:
        fake, client = both
        client.post("chat", from_user("chat", picture("red")))
    assert fake.bodies[0].keys() & {"input_ids", "text", "image_data"} == {"input_ids", "image_data"}


def test_sglang_gets_a_token_limit_that_leaves_room_for_the_images():
    with behind_descant("sglang", tokens_per_image=1000, context_length=2500) as (fake, client):
        usage = client.post("chat", from_user("chat", picture("red"), picture("blue"))).json["usage"]
        [body] = fake.bodies
        assert body["image_data"] == [url_of(picture("red")), url_of(picture("blue"))]
        assert usage["prompt_tokens"] == len(fake.encode(body["text"])) + 2000
        assert usage["prompt_tokens"] + body["sampling_params"]["max_new_tokens"] <= 2500
        error = client.post("chat", from_user("chat", *[picture("red")] * 3)).json["error"]
        assert error["message"].startswith("prompt is too long")
