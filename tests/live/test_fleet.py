"""One Descant in front of two real engines: Granite on llama-server, and SmolLM2 on SGLang."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.granite import GRANITE, QUESTION, granite_gguf, tool_loop
from tests.support.programs import llama_server
from tests.support.server import request_for, server_process, wait_for

_CONFIG = """
[models.granite]
model = "{granite}"
engine = "llamacpp"
engine_url = ["{llama_url}"]

[models.smol]
model = "{smol}"
engine = "sglang"
engine_url = ["{sglang_url}"]
"""

# So small a model may never end a free string.
_CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
_TOOL = {"name": "get_weather", "parameters": _CITY | {"additionalProperties": False}, "strict": True}


@pytest.mark.live("sglang-llguidance")
def test_one_model_loses_no_request_while_the_other_stops_and_the_file_is_reloaded(setup, engine_url, tmp_path):
    config = tmp_path / "descant.toml"
    with ExitStack() as llama:
        llama_url = llama.enter_context(llama_server(granite_gguf(), "--ctx-size", "1024"))
        text = _CONFIG.format(granite=GRANITE, llama_url=llama_url, smol=setup.model, sglang_url=engine_url)
        config.write_text(text)
        with server_process("--config", config) as server:
            wait_for(lambda: _status(server, "granite") == _status(server, "smol") == 200, 120)
            tool_loop(server.url, "chat", "granite")
            assert _forced_call(server, "smol") == ("get_weather", {"city": "Oslo"})

            with _steady_streams(server, "smol") as replies:
                _wait_for_another(replies)
                llama.close()
                assert _status(server, "granite") in (502, 503)
                _wait_for_another(replies)

                assert _status(server, "small") == 404
                config.write_text(text + 'aliases = ["small"]\ntemperature = 0.5\n')
                server.process.send_signal(signal.SIGHUP)
                wait_for(lambda: _status(server, "small") == 200, 120)
                _wait_for_another(replies)

    for reply in replies:
        assert reply.status == 200, reply.body
        assert reply.events[-1]["choices"][0]["finish_reason"] in ("stop", "length"), reply.body


def _greeting(model, **fields):
    return {"model": model, "messages": [{"role": "user", "content": "Say hello."}]} | fields


def _status(server, model):
    return server.post("chat", _greeting(model, max_tokens=1)).status


def _forced_call(server, model):
    request = request_for("chat", QUESTION, tools=[_TOOL], model=model, temperature=0, max_tokens=100)
    forced = {"type": "function", "function": {"name": _TOOL["name"]}}
    completion = server.openai.with_options(timeout=300).chat.completions.create(**request, tool_choice=forced)
    [call] = completion.choices[0].message.tool_calls
    return call.function.name, json.loads(call.function.arguments)


@contextmanager
def _steady_streams(server, model):
    """Sends one streamed request after another, and gives the growing list of their replies."""
    replies = []
    done = threading.Event()

    def send():
        while not done.is_set():
            replies.append(server.post("chat", _greeting(model, max_tokens=8, stream=True)))

    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        try:
            yield replies
        finally:
            done.set()
            sending.result()


def _wait_for_another(replies):
    count = len(replies)
    wait_for(lambda: len(replies) > count, 120)
