"""The application under servers that Descant does not run: alone, and mounted in another application."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import hypercorn.asyncio
import pytest
import uvicorn
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient, WebSocketDenialResponse
from websockets.sync.client import connect

from descant.engines import EngineOptions, open_engine
from descant.server import create_app
from descant.testing import ReplayEngine
from tests.server.pipeline import model_in
from tests.support.fake_engines import FakeEngine
from tests.support.server import APIS, Client, request_for, wait_for
from tests.support.turns import hermes_call


async def run_uvicorn(app, listener, stop):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    serving = asyncio.create_task(server.serve([listener]))
    await asyncio.to_thread(stop.wait)
    server.should_exit = True
    await serving


async def run_hypercorn(app, listener, stop):
    config = hypercorn.Config.from_mapping(bind=f"fd://{listener.dup().detach()}")
    await hypercorn.asyncio.serve(app, config, shutdown_trigger=lambda: asyncio.to_thread(stop.wait))


@contextmanager
def hosted(app, run=run_uvicorn):
    stop = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        ended = thread.submit(asyncio.run, run(app, listener, stop))
        try:
            yield url
        finally:
            stop.set()
        ended.result()


def in_fastapi(app):
    host = FastAPI()

    @host.middleware("http")
    async def passes_on(request, call_next):
        return await call_next(request)

    host.mount("/llm", app)
    return host


HOSTS = {
    "alone": (lambda app: app, ""),
    "fastapi": (in_fastapi, "/llm"),
    "starlette": (lambda app: Starlette(routes=[Mount("/a/b", app)]), "/a/b"),
    "with its lifespan": (lambda app: Starlette(routes=[Mount("/llm", app)], lifespan=app.lifespan), "/llm"),
}


@pytest.mark.parametrize("run", [run_uvicorn, run_hypercorn])
@pytest.mark.parametrize(("mount", "prefix"), HOSTS.values(), ids=HOSTS)
def test_the_official_sdks_get_their_calls(mount, prefix, run, tmp_path):
    engine = ReplayEngine([hermes_call()], batch_size=range(1, 9))
    app = create_app(model_in("hermes"), engine, store=str(tmp_path / "db"))
    with hosted(mount(app), run) as url:
        client = Client(url + prefix)
        with client.openai.chat.completions.stream(**request_for("chat")) as stream:
            assert stream.get_final_completion().choices[0].message.tool_calls[0].function.name == "get_weather"
        with client.anthropic.messages.stream(**request_for("messages")) as stream:
            assert stream.get_final_message().content[0].input == {"city": "Oslo"}
        response = client.openai.responses.create(**request_for("responses"))
        assert client.openai.responses.retrieve(response.id).output[0].name == "get_weather"
        refused = client.send("POST", f"{prefix}/v1/messages", {})
        assert (refused.status, refused.json["type"]) == (400, "error")
        assert "there is no route '/v2'" in client.send("GET", f"{prefix}/v2").json["error"]["message"]
    assert not engine.ready


@pytest.mark.parametrize("run", [run_uvicorn, run_hypercorn])
def test_a_client_that_leaves_stops_the_engine(run):
    engine = ReplayEngine(["word " * 5000], delay=0.005)
    with hosted(in_fastapi(create_app(model_in("hermes"), engine)), run) as url:
        with Client(url).open("POST", "/llm/v1/chat/completions", request_for("chat", stream=True)) as response:
            response.readline()
        wait_for(lambda: engine.cancelled == 1)


@pytest.mark.parametrize("run", [run_uvicorn, run_hypercorn])
def test_a_client_that_closes_its_websocket_stops_the_engine(run):
    engine = ReplayEngine(["word " * 5000], delay=0.005)
    with hosted(in_fastapi(create_app(model_in("hermes"), engine)), run) as url:
        with connect(url.replace("http", "ws") + "/llm/v1/responses", proxy=None, max_queue=None) as socket:
            socket.send(json.dumps(request_for("responses", type="response.create")))
            assert json.loads(socket.recv(20))["type"] == "response.created"
        wait_for(lambda: engine.cancelled == 1)


def test_requests_that_come_first_together_start_one_engine_and_a_failed_start_is_tried_again(caplog):
    model = model_in("hermes")
    with FakeEngine("vllm", model.tokens, model.encode, loading=1000) as fake:
        engine = open_engine("vllm", model="m", urls=[fake.url], options=EngineOptions(start_timeout=0.3))
        with hosted(in_fastapi(create_app(model, engine))) as url, ThreadPoolExecutor(6) as threads:

            def ask(api):
                path = {"chat": "chat/completions"}.get(api, api)
                return Client(url).send("POST", f"/llm/v1/{path}", request_for(api))

            assert (ask("chat").status, ask("chat").json["error"]["code"]) == (503, "not_started")
            assert "no engine was ready" in caplog.text
            fake.loading = 0
            assert [answer.status for answer in threads.map(ask, APIS * 2)] == [200] * 6
            assert len(fake.probes) == 1


def test_a_test_client_without_a_lifespan_can_ask_more_than_once():
    client = TestClient(in_fastapi(create_app(model_in("hermes"), ReplayEngine(["Hi."]))))
    for _ in range(2):
        answer = client.post("/llm/v1/chat/completions", json=request_for("chat"))
        assert answer.json()["choices"][0]["message"]["content"] == "Hi."
    with client.websocket_connect("/llm/v1/responses") as socket:
        socket.send_json(request_for("responses", type="response.create"))
        while (event := socket.receive_json())["type"] != "response.completed":
            assert event["type"] not in ("error", "response.failed")
        assert event["response"]["output"][0]["content"][0]["text"] == "Hi."
    with pytest.raises(WebSocketDenialResponse) as denial, client.websocket_connect("/llm/v1/messages"):
        pass
    assert denial.value.status_code == 426


@pytest.mark.parametrize(
    ("options", "status"), [({}, 403), ({"allow_no_key": True}, 200), ({"api_keys": ("key",)}, 200)]
)
def test_beyond_loopback_it_needs_a_key_whoever_listens(options, status):
    """The test client opens no socket: the address is only what its requests say."""
    with TestClient(create_app(model_in("hermes"), ReplayEngine(["Hi."]), **options), "http://192.0.2.1") as client:
        assert client.get("/v1/models", headers={"x-api-key": "key"}).status_code == status


def test_a_message_may_leave_out_the_optional_keys_of_asgi():
    async def scenario():
        sent, arriving = [], asyncio.Queue()
        arriving.put_nowait({"type": "http.request", "body": b'{"model": "m", ', "more_body": True})
        arriving.put_nowait({"type": "http.request", "more_body": True})
        arriving.put_nowait({"type": "http.request", "body": b'"input": "Hi"}'})

        async def send(message):
            sent.append(message)

        app = create_app(model_in("hermes"), ReplayEngine(["Hi."]))
        await app({"type": "http", "method": "POST", "path": "/v1/responses", "headers": []}, arriving.get, send)
        return sent[0]["status"]

    assert asyncio.run(scenario()) == 200


@pytest.mark.parametrize(("stream", "delivered"), [(False, 0), (False, 1), (True, 0), (True, 1), (True, 3)])
def test_any_oserror_from_send_means_that_the_client_has_left(stream, delivered, caplog):
    async def scenario():
        sent = []
        arriving = asyncio.Queue()
        arriving.put_nowait({"type": "http.request", "body": json.dumps(request_for("chat", stream=stream)).encode()})

        async def send(message):
            if len(sent) == delivered:
                raise OSError("as the ASGI specification has it since 2.4")
            sent.append(message)

        app = create_app(model_in("hermes"), ReplayEngine(["Hi."]))
        await app({"type": "http", "method": "POST", "path": "/v1/chat/completions", "headers": []}, arriving.get, send)

    caplog.set_level("INFO", "descant")
    asyncio.run(scenario())
    assert "abandoned" in caplog.text
    assert "unexpectedly" not in caplog.text
