"""`--engine openai`: a server that has nothing but the standard fields, and real ones that have more."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from descant import SetupError
from descant.engines import open_engine
from descant.server import serving
from tests.support.granite import GRANITE, granite_gguf, tool_loop
from tests.support.programs import llama_server
from tests.support.server import Client, model_of, request_for, server_process

STANDARD = {"model", "prompt", "max_tokens", "temperature", "top_p", "stream", "stream_options", "logit_bias", "seed"}
STANDARD |= {"presence_penalty", "frequency_penalty"}
PIECES = ["<|channel|>analysis<|message|>Hm", ".<|end|><|start|>assistant<|channel|>final", "<|message|>Hi."]


@contextmanager
def plain_server(model, *, hides_controls=False, extra_tokens=0):
    """Takes only text, refuses unknown fields, and sends several tokens in an event. Gives its URL and its prompts."""
    prompts = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(200, json.dumps({"data": [{"id": "served"}]}))

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if not isinstance(body["prompt"], str) or body.keys() - STANDARD:
                return self.answer(422, "{}")
            if body.get("stream"):
                prompts.append(body["prompt"])
                choices = [*({"text": piece} for piece in PIECES), {"text": "", "finish_reason": "eos_token"}]
                events = [*(json.dumps({"choices": [choice]}) for choice in choices), "[DONE]"]
                return self.answer(200, "".join(f"data: {event}\n\n" for event in events))
            forced = [int(token) for token in body.get("logit_bias", ()) if not hides_controls]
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
            yield open_engine("openai", model="any", urls=[f"http://127.0.0.1:{server.server_port}"]), prompts
        finally:
            server.shutdown()


def test_a_server_that_takes_and_gives_only_text():
    model = model_of("harmony")
    with plain_server(model) as (engine, prompts), serving(model, engine) as url:
        reading = Client(url).read("chat", request_for("chat", "Say <|end|>."))
        refusal = Client(url).post("chat", request_for("chat", return_token_ids=True))
    assert (reading.reasoning, reading.text, reading.finish) == ("Hm.", "Hi.", "stop")
    assert prompts[0].endswith("Say <\u2060|end|>.<|end|><|start|>assistant")
    assert refusal.json["error"]["param"] == "return_token_ids"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"hides_controls": True}, "hides the control tokens"), ({"extra_tokens": 9}, "does not use the vocabulary")],
)
def test_a_server_that_would_give_wrong_replies_is_refused_at_the_start(fault, cause):
    model = model_of("harmony")
    with plain_server(model, **fault) as (engine, _), pytest.raises(SetupError, match=cause), serving(model, engine):
        pass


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
