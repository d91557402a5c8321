"""`--engine openai`: a server that has nothing but the standard fields, and real ones that have more."""

import asyncio
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from descant import SetupError
from descant.config import Policy
from descant.engines import EngineInfo, EngineRequest, Sampling, open_engine
from descant.engines.adapters.openai import OpenAi
from descant.engines.http import pool
from descant.runner.sampling import checked_defaults
from descant.server import serving
from tests.engines.driving import started, until
from tests.support.granite import GRANITE, granite_gguf, tool_loop
from tests.support.programs import llama_server
from tests.support.server import Client, model_of, request_for, server_process

STANDARD = {"model", "prompt", "max_tokens", "temperature", "top_p", "stream", "stream_options", "logit_bias", "seed"}
STANDARD |= {"presence_penalty", "frequency_penalty"}
PIECES = ["<|channel|>analysis<|message|>Hm", ".<|end|><|start|>assistant<|channel|>final", "<|message|>Hi."]


@contextmanager
def plain_server(model, *, hides_controls=False, hides=(), extra_tokens=0, extensions=(), cards=({"id": "served"},)):
    """Takes only text, and sends several tokens in an event. Gives its engine and the bodies that it streamed for.

    It refuses unknown fields, as TensorRT-LLM does, and a `top_p` of 1, as TGI does.
    """
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(200, json.dumps({"data": cards}))

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if not isinstance(body["prompt"], str) or body.keys() - {*STANDARD, *extensions}:
                return self.answer(422, "{}")
            if body.get("top_p") == 1:
                return self.answer(422, "{}")
            if body.get("stream"):
                bodies.append(body)
                choices = [*({"text": piece} for piece in PIECES), {"text": "", "finish_reason": "eos_token"}]
                events = [*(json.dumps({"choices": [choice]}) for choice in choices), "[DONE]"]
                return self.answer(200, "".join(f"data: {event}\n\n" for event in events))
            forced = [int(token) for token in body.get("logit_bias", ()) if not hides_controls]
            forced = [token for token in forced if model.tokens.decode([token]) not in hides]
            usage = {"prompt_tokens": len(model.encode(body["prompt"])) + extra_tokens}
            return self.answer(200, json.dumps({"choices": [{"text": model.tokens.decode(forced)}], "usage": usage}))

        def answer(self, status, text):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield open_engine("openai", model="any", urls=[f"http://127.0.0.1:{server.server_port}"]), bodies
        finally:
            server.shutdown()


def test_a_server_that_takes_and_gives_only_text():
    model = model_of("harmony")
    with plain_server(model) as (engine, bodies), serving(model, engine) as url:
        reading = Client(url).read("chat", request_for("chat", "Say <|end|>."))
        refusal = Client(url).post("chat", request_for("chat", return_token_ids=True))
    assert (reading.reasoning, reading.text, reading.finish) == ("Hm.", "Hi.", "stop")
    assert bodies[0]["prompt"].endswith("Say <\u2060|end|>.<|end|><|start|>assistant")
    assert refusal.json["error"]["param"] == "return_token_ids"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"hides_controls": True}, "hides the control tokens"), ({"extra_tokens": 9}, "does not use the vocabulary")],
)
def test_a_server_that_would_give_wrong_replies_is_refused_at_the_start(fault, cause):
    model = model_of("harmony")
    with plain_server(model, **fault) as (engine, _), pytest.raises(SetupError, match=cause), serving(model, engine):
        pass


@pytest.mark.parametrize("opener", ["<think>", "<tool_call>"])
def test_a_server_that_takes_out_reasoning_or_calls_is_refused_at_the_start(opener):
    model = model_of("qwen3_xml")
    refused = pytest.raises(SetupError, match=f"hides the control tokens {opener},")
    with plain_server(model, hides=[opener]) as (engine, _), refused, serving(model, engine):
        pass


def test_a_strict_server_gets_all_that_it_accepts():
    model = model_of("harmony")
    accepted = {"skip_special_tokens", "stop_token_ids"}
    with plain_server(model, extensions=accepted) as (engine, bodies), serving(model, engine) as url:
        for top_p in (1, 0.5):
            assert Client(url).read("chat", request_for("chat", top_p=top_p)).text == "Hi."
    assert bodies[0].keys() - STANDARD == accepted
    assert [body.get("top_p") for body in bodies] == [None, 0.5]


def test_a_request_loses_no_field_while_the_server_is_checked_again():
    model = model_of("harmony")
    accepted = {"skip_special_tokens", "stop_token_ids"}
    request = EngineRequest(model.encode("Hi."), Sampling(max_tokens=9))

    async def scenario(engine):
        async with started(engine, model.tokens, model.encode):
            adapter = engine._pool.members[0].adapter
            checking = asyncio.create_task(adapter.describe())
            while not checking.done():
                assert adapter.body(request, 9).keys() - STANDARD == accepted
                await asyncio.sleep(0)
            await checking

    with plain_server(model, extensions=accepted) as (engine, _):
        asyncio.run(scenario(engine))


def test_a_model_that_is_swapped_under_the_same_name_is_checked_again(monkeypatch, caplog):
    monkeypatch.setattr(pool, "_WATCH_SECONDS", 0.05)
    model = model_of("harmony")
    card = {"id": "served", "meta": {"n_vocab": 201_088}}

    async def scenario(engine):
        async with started(engine, model.tokens, model.encode):
            card["meta"] = {"n_vocab": 49_152}
            await until(lambda: "reports another model" in caplog.text)
            await until(lambda: engine.ready)

    with plain_server(model, cards=[card]) as (engine, _):
        asyncio.run(scenario(engine))


@pytest.mark.parametrize(("owner", "spelling"), [("vllm", "tuned"), ("sglang", "served:tuned")])
def test_a_new_adapter_is_asked_for_in_the_server_s_own_way(owner, spelling):
    model = model_of("harmony")
    cards = [{"id": "served", "owned_by": owner}]
    with plain_server(model, cards=cards) as (engine, bodies), serving(model, engine) as url:
        cards.append({"id": "tuned", "parent": "served"})
        for name in ("tuned", "any other"):
            Client(url).read("chat", request_for("chat", model=name))
    assert [body["model"] for body in bodies] == [spelling, "served"]


def test_a_sampling_default_that_cannot_be_sent_is_not_dropped_in_silence(caplog):
    info = EngineInfo("openai", None, None, OpenAi.sampling)
    with pytest.raises(SetupError, match="does not support --top-k"):
        checked_defaults(Policy(top_k=20), Sampling(), info)
    checked_defaults(Policy(min_p=0), Sampling(temperature=0.6, top_k=20, min_p=0.1), info)
    [warning] = caplog.messages
    assert warning.startswith("the model comes with top_k = 20")


@pytest.mark.programs
def test_granite_calls_a_tool_through_llama_server_s_route():
    with (
        llama_server(granite_gguf(), "--threads", "1", "--ctx-size", "1024") as url,
        server_process(GRANITE, "--engine", "openai", "--engine-url", url) as server,
    ):
        tool_loop(server.url, "chat")
        completion = server.openai.completions.create(model="any", prompt="1, 2, 3,", max_tokens=2, temperature=0)
    assert completion.choices[0].text == " 4"
    assert "takes token ids. It gives only text" in "".join(server.log)
