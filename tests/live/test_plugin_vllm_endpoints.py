"""All of Descant inside the makers' vLLM, whose core replays a script."""

import base64
import io
import re

import pytest
from huggingface_hub import snapshot_download
from PIL import Image

from tests.live.engines import installed
from tests.live.scripted import NAME, scripted_vllm
from tests.support import templates
from tests.support.server import APIS, PATHS, Client, folder_of, request_for, wait_for
from tests.support.turns import xml_call

pytestmark = pytest.mark.live

KEY, OTHER_KEY = "first-key", "second-key"
ANSWER = "Hm.\n</think>\n\nIt is mild."
TURN = f"Hm.\n</think>\n\nOne moment.\n\n{xml_call(city='東京 🦜')}\n{xml_call(city='Oslo')}"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def ask(api, **fields):
    return request_for(api, **{"model": NAME} | fields)


class TestWithKeysAndAdapters:
    @pytest.fixture(scope="class")
    @classmethod
    def vllm(cls, tmp_path_factory):
        adapter = tmp_path_factory.mktemp("adapter")
        template = tmp_path_factory.mktemp("template") / "chat.jinja"
        template.write_text("Ahoy." + templates.QWEN_XML)
        options = (
            f"--tokenizer={folder_of('hermes')}",
            f"--chat-template={template}",
            *("--api-key", KEY, OTHER_KEY),
            *("--enable-lora", f"--lora-modules=tuned={adapter}"),
            "--scheduling-policy=priority",
            "--enable-server-load-tracking",
            "--max-num-queued-reqs=3",
            "--max-logprobs=5",
            '--override-generation-config={"temperature": 0.25, "max_new_tokens": 500}',
        )
        variables = {"DESCANT_PORT": "tcp://10.0.0.1:80", "DESCANT_REASONING_FIELD": "reasoning_content"}
        with scripted_vllm("plugin-keys", *options, key=KEY, VLLM_PLUGINS="descant", **variables) as vllm:
            yield vllm
        assert "Application shutdown complete" in (installed() / "plugin-keys.log").read_text()

    @pytest.mark.parametrize("api", APIS)
    @pytest.mark.parametrize("size", [1, 3, 1000])
    def test_a_turn_arrives_whole(self, vllm, api, size):
        vllm.will_write(TURN, size)
        for stream in (True, False):
            reading = vllm.read(api, ask(api), stream=stream)
            assert reading.text == "One moment."
            assert [call.value for call in reading.calls] == [{"city": "東京 🦜"}, {"city": "Oslo"}]

    def test_options_come_from_descant_s_variables(self, vllm):
        vllm.will_write(ANSWER)
        reply = vllm.post("chat", ask("chat")).json
        assert reply["choices"][0]["message"]["reasoning_content"] == "Hm."
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 3

    @pytest.mark.parametrize("path", [*PATHS.values(), "/v1/messages/count_tokens", "/v1/responses/input_tokens"])
    def test_vllm_s_key_guards_the_route(self, vllm, path):
        assert Client(vllm.url, "wrong").send("POST", path, ask("chat")).status == 401

    def test_a_stored_response_is_only_its_key_s(self, vllm):
        vllm.will_write(ANSWER)
        path = "/v1/responses/" + vllm.post("responses", ask("responses")).json["id"]
        assert Client(vllm.url, OTHER_KEY).send("GET", path).status == 404
        assert vllm.send("GET", path).json["output"][-1]["content"][0]["text"] == "It is mild."

    def test_the_other_routes_stay_vllm_s(self, vllm):
        vllm.will_write("Hello")
        models = vllm.send("GET", "/v1/models").json["data"]
        assert [(each["id"], each["owned_by"]) for each in models] == [(NAME, "vllm"), ("tuned", "vllm")]
        completion = vllm.send("POST", "/v1/completions", {"model": NAME, "prompt": "Hi"})
        assert completion.json["choices"][0]["text"] == "Hello"

    def test_the_metrics_of_both_are_shown(self, vllm):
        vllm.will_write(ANSWER)
        vllm.post("chat", ask("chat"))
        metrics = vllm.send("GET", "/metrics").body.decode()
        assert re.search(
            r'descant_requests_total{error="",model=".+",route="/v1/chat/completions",status="200"}', metrics
        )
        assert "vllm:generation_tokens_total" in metrics

    def test_sampling_and_routing_reach_the_engine(self, vllm):
        sampling = {"max_tokens": 33, "temperature": 0.5, "top_p": 0.75, "top_k": 12, "min_p": 0.125, "seed": 41}
        sampling |= {"presence_penalty": 0.25, "frequency_penalty": -0.5, "repetition_penalty": 1.5}
        sent = sampling | {"logit_bias": {"7": -2.5}, "priority": 4, "cache_salt": "salt"}
        vllm.will_write(ANSWER)
        answer = vllm.post("chat", ask("chat", model="tuned", **sent))
        (request,) = vllm.requests
        assert request.items() >= (sent | {"adapter": "tuned"}).items()
        assert request["id"].startswith(answer.headers["x-request-id"])
        assert "x-descant-ignored" not in answer.headers

    def test_vllm_s_chat_template_writes_the_prompt(self, vllm):
        vllm.will_write(ANSWER)
        vllm.post("chat", ask("chat"))
        assert vllm.model.tokens.decode(vllm.requests[0]["prompt_ids"]).startswith("Ahoy.")

    def test_vllm_s_defaults_and_its_limit_hold(self, vllm):
        vllm.will_write(ANSWER)
        vllm.post("chat", ask("chat", max_tokens=4000))
        assert vllm.requests[0].items() >= {"temperature": 0.25, "max_tokens": 500, "adapter": None}.items()

    def test_the_base_model_does_not_answer_for_a_missing_adapter(self, vllm):
        answer = vllm.post("chat", ask("chat", model="tuned-2", stream=True))
        assert (answer.status, answer.json["error"]["param"]) == (404, "model")

    def test_a_forced_call_gets_a_grammar_that_no_parser_holds_back(self, vllm):
        vllm.will_write(TURN)
        vllm.read("chat", ask("chat", tool_choice="required"))
        (request,) = vllm.requests
        assert "get_weather" in request["grammar"]
        assert request["reasoning_ended"]

    def test_log_probabilities_belong_to_their_tokens(self, vllm):
        vllm.will_write(ANSWER, 2)
        choice = vllm.post("chat", ask("chat", logprobs=True, top_logprobs=2)).json["choices"][0]
        entries = choice["logprobs"]["content"]
        assert [(entry["token"], entry["logprob"]) for entry in entries[-3:]] == [(" is", -9), (" mild", -9), (".", -9)]
        assert [(top["token"], top["logprob"]) for top in entries[-1]["top_logprobs"]] == [("!", -1), ('"', -2)]

    def test_vllm_s_refusal_is_a_status_even_for_a_stream(self, vllm):
        answer = vllm.post("chat", ask("chat", stream=True, logprobs=True, top_logprobs=20))
        assert answer.status == 400, answer.body

    @pytest.mark.parametrize("ending", ["abort", "error"])
    def test_a_request_that_the_engine_gives_up_fails(self, vllm, ending):
        vllm.will_write(ANSWER, ending=ending)
        assert vllm.post("chat", ask("chat")).status == 502

    def test_a_full_queue_is_a_503(self, vllm):
        vllm.will_write(ANSWER, ending=None)
        with vllm.open("POST", PATHS["chat"], ask("chat", stream=True, n=3)):
            wait_for(lambda: len(vllm.requests) == 3)
            assert vllm.post("chat", ask("chat", stream=True)).status == 503
        wait_for(lambda: len(vllm.requests) == 6)

    @pytest.mark.parametrize("written", ["", ANSWER], ids=["queued", "running"])
    def test_a_client_that_leaves_stops_the_engine(self, vllm, written):
        vllm.will_write(written, ending=None)
        with vllm.open("POST", PATHS["chat"], ask("chat", stream=True)):
            assert vllm.send("GET", "/load").json == {"server_load": 1}
        wait_for(lambda: len(vllm.requests) == 2)
        started, ended = vllm.requests
        assert ended == {"aborted": started["id"]}
        wait_for(lambda: vllm.send("GET", "/load").json == {"server_load": 0})


class TestWithImagesAndNoKey:
    @pytest.fixture(scope="class")
    @classmethod
    def vllm(cls):
        source = snapshot_download(SMOLVLM, allow_patterns=["*.json", "*.txt"], ignore_patterns="*/*")
        options = ['--allowed-origins=["https://app.example"]']
        with scripted_vllm("plugin-images", *options, source=source, VLLM_PLUGINS="descant") as vllm:
            yield vllm

    @pytest.mark.parametrize(("origin", "allowed"), [("https://app.example",) * 2, ("https://other.example", None)])
    def test_any_host_is_served_and_origins_are_vllm_s_to_judge(self, vllm, origin, allowed):
        vllm.will_write("Hello.")
        answer = vllm.post("chat", ask("chat", tools=()), {"host": "llm.example", "origin": origin})
        assert answer.status == 200, answer.body
        assert answer.headers.get("access-control-allow-origin") == allowed

    def test_an_image_is_expanded_as_on_vllm_s_own_route(self, vllm):
        png = io.BytesIO()
        Image.new("RGB", (64, 64), "red").save(png, "PNG")
        url = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Which colour?"}]
        body = {"model": NAME, "messages": [{"role": "user", "content": content}]}
        vllm.will_write("Red.")
        answer = vllm.post("chat", body)
        assert answer.status == 200, answer.body
        (request,) = vllm.requests
        assert request["images"] == 1
        assert answer.json["usage"]["prompt_tokens"] == len(request["prompt_ids"])
        assert request["prompt_ids"] == vllm.send("POST", "/tokenize", body).json["tokens"]
