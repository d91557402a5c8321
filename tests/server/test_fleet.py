"""Several models on one address, from one file, each on an engine that speaks its real protocol."""

import json
import os
import signal
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from descant import Model, SetupError
from descant.engines import EngineOptions, open_engine
from descant.server import serving
from tests.support.fake_engines import FakeEngine
from tests.support.server import APIS, Client, folder_of, model_of, request_for, server_process, wait_for

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
TRACEPARENT = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}


def fake_for(protocol, text="Hello.", **settings):
    model = model_of("json_array")
    return FakeEngine(protocol, model.tokens, model.encode, [f"{text}<|im_end|>"], **settings)


def table(name, fake, **more):
    values = {"model": str(folder_of("json_array")), "engine": fake.kind, "engine_url": [fake.url]} | more
    return f"[models.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items())


def text_of(client, name, api="chat"):
    return client.read(api, request_for(api, tools=(), model=name)).text


def names_of(client):
    return [card["id"] for card in client.send("GET", "/v1/models").json["data"]]


def reload(server, path, text):
    """Gives the log's verdict."""
    seen = len(server.log)
    path.write_text(text)
    server.process.send_signal(signal.SIGHUP)
    return wait_for(lambda: next((line for line in server.log[seen:] if "the configuration was" in line), None))


def test_one_file_serves_several_models_through_an_outage_and_reloads(tmp_path):
    path = tmp_path / "descant.toml"
    with ExitStack() as stack:
        one = stack.enter_context(fake_for("vllm", "One.", adapters=["tuned"]))
        two = stack.enter_context(fake_for("sglang", "Two."))
        path.write_text(table("one", one, aliases=["first"], temperature=0.25) + table("two", two))
        server = stack.enter_context(server_process("--config", path))

        assert names_of(server) == ["one", "first", "two", "tuned"]
        assert [text_of(server, name, api) for name, api in zip(["first", "two", "tuned"], APIS, strict=True)] == [
            *("One.", "Two.", "One.")
        ]
        assert [(body["model"], body["temperature"]) for body in one.bodies] == [("served", 0.25), ("tuned", 0.25)]
        assert server.post("chat", request_for("chat", model="three")).json["error"]["code"] == "model_not_found"
        metrics = server.send("GET", "/metrics").body.decode()
        assert 'descant_output_tokens_total{model="two"}' in metrics
        assert "three" not in metrics

        two.stop()
        assert server.post("chat", request_for("chat", model="two")).status == 502
        assert (text_of(server, "one"), server.send("GET", "/health").status) == ("One.", 200)
        two.start()

        assert "the nearest is engine_url" in reload(server, path, table("one", one, engine_uri="x"))
        assert "--store needs a restart" in reload(server, path, 'store = "none"\n' + table("one", one))
        assert text_of(server, "two") == "Two."

        one.play([" word" * 60 + "<|im_end|>"])
        one.delay = 0.02
        body = request_for("chat", tools=(), model="one", stream=True)
        with server.open("POST", "/v1/chat/completions", body) as stream:
            verdict = reload(server, path, 'api_key = "new"\n' + table("one", two) + table("three", two))
            assert "was reloaded" in verdict
            assert stream.read().count(b"word") == 60
        assert server.send("GET", "/v1/models").status == 401
        assert [text_of(Client(server.url, "new"), name) for name in ("one", "three")] == ["Two.", "Two."]
        reload(server, path, table("three", two))
        assert server.post("chat", request_for("chat", model="one")).status == 404


def test_a_new_worker_gets_the_configuration_in_force(tmp_path):
    path = tmp_path / "descant.toml"
    with fake_for("vllm") as fake:
        path.write_text("workers = 2\n" + table("one", fake))
        with server_process("--config", path) as server:
            reload(server, path, "workers = 2\n" + table("two", fake))
            wait_for(lambda: "".join(server.log).count("was reloaded") == 2)
            reload(server, path, "no TOML")
            pid = server.process.pid
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                if b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes():
                    os.kill(int(child), signal.SIGKILL)
            wait_for(lambda: "starting another" in "".join(server.log))
            assert names_of(server) == ["two"]


@pytest.fixture
def behind():
    """`behind(fake)` is a client of a Descant in front of it."""

    def start(fake, kind=None, **settings):
        stack.enter_context(fake)
        engine = open_engine(kind or fake.kind, model="any", urls=[fake.url], options=EngineOptions(start_timeout=5))
        return Client(stack.enter_context(serving(model_of("json_array"), engine, **settings)))

    with ExitStack() as stack:
        yield start


@pytest.fixture
def quick_watch(monkeypatch):
    monkeypatch.setattr("descant.engines.http.pool._WATCH_SECONDS", 0.02)


@pytest.mark.parametrize(("protocol", "field"), [("vllm", "model"), ("sglang", "lora_path")])
def test_an_adapter_is_never_answered_by_the_base_model(behind, quick_watch, protocol, field):
    fake = fake_for(protocol)
    client = behind(fake)
    fake.adapters = ["tuned"]
    wait_for(lambda: "tuned" in names_of(client))
    assert [text_of(client, name) for name in ("tuned", "any other")] == ["Hello."] * 2
    assert [body.get(field) == "tuned" for body in fake.bodies] == [True, False]
    fake.adapters = []
    wait_for(lambda: "tuned" not in names_of(client))
    assert client.post("chat", request_for("chat", model="tuned")).status == 404


def test_a_failing_list_of_models_does_not_take_an_engine_out(behind, quick_watch):
    fake = fake_for("vllm")
    client = behind(fake)
    fake.list_fails = True
    checks_before = len(fake.headers)
    wait_for(lambda: len(fake.headers) > checks_before + 2)
    assert client.send("GET", "/health").status == 200


@pytest.mark.parametrize("protocol", ["vllm", "sglang"])
def test_what_steers_a_request_reaches_the_engine(behind, protocol):
    fake = fake_for(protocol, server_info={"enable_priority_scheduling": True})
    answer = behind(fake).post("messages", request_for("messages", priority=3, cache_salt="s"), TRACEPARENT)
    assert (fake.bodies[0]["priority"], fake.bodies[0]["cache_salt"]) == (3 if protocol == "vllm" else -3, "s")
    sent = next(headers for headers in fake.headers if "traceparent" in headers)
    assert (sent["traceparent"], sent["x-request-id"]) == (TRACEPARENT["traceparent"], answer.headers["x-request-id"])


def test_an_engine_without_priorities_has_them_named(behind):
    answer = behind(fake_for("llamacpp")).post("chat", request_for("chat", priority=3, cache_salt="s"))
    assert answer.headers["x-descant-ignored"] == "priority, cache_salt"


@pytest.mark.parametrize(("fault", "status"), [("throttles", 429), ("busy", 503)])
def test_an_engine_that_is_full_tells_the_client_when_to_come_back(behind, fault, status):
    fake = fake_for("vllm")
    client = behind(fake)
    fake.retry_after = "7"
    fake.fail(fault)
    answer = client.post("chat", request_for("chat"))
    assert (answer.status, answer.headers["retry-after"], len(fake.bodies)) == (status, "7", 1)


def test_the_wrong_adapter_says_what_is_there(behind):
    with pytest.raises(SetupError, match="seems to be vllm, not sglang; use --engine vllm"):
        behind(fake_for("vllm", owner="vllm"), "sglang")


def test_other_routes_pass_through_under_descant_s_keys(behind):
    fake = fake_for("vllm")
    client = behind(fake, api_keys=("none",))
    assert client.openai.embeddings.create(model="any", input="Hi", encoding_format="float").model == "served"
    body = {"model": "any", "prompt": [1], "max_tokens": 9, "stream": True, "stop_token_ids": [2]}
    events = client.send("POST", "/v1/completions", body).events
    assert [token for event in events for choice in event["choices"] for token in choice["token_ids"]][-1] == 2
    assert Client(client.url, "wrong").send("POST", "/v1/completions", body).status == 401
    assert client.send("POST", "/v1/embeddings", {"messages": []}).json["error"]["param"] == "messages"
    assert client.send("POST", "/v1/embeddings", {"input": [{"image": "a.png"}]}).json["error"]["param"] == "input[0]"


def test_text_and_conversations_are_tokenized_and_back(hermes):
    ids = hermes.send("POST", "/tokenize", {"prompt": "Hi 🦜<|im_end|>"}).json["tokens"]
    assert ids == hermes.model.encode("Hi 🦜<|im_end|>")
    assert hermes.send("POST", "/detokenize", {"tokens": ids}).json["prompt"] == "Hi 🦜<|im_end|>"
    messages = [{"role": "user", "content": "Hi"}]
    assert (
        hermes.send("POST", "/tokenize", {"messages": messages}).json["tokens"]
        == hermes.model.render(messages).token_ids
    )
    assert hermes.send("POST", "/detokenize", {"tokens": [1, -1]}).json["error"]["param"] == "tokens[1]"


def test_models_with_the_same_vocabulary_share_it():
    assert Model.load(folder_of("hermes")).tokens.pieces is model_of("qwen3_xml").tokens.pieces


def test_a_span_joins_the_client_s_trace_and_holds_no_content(behind, monkeypatch):
    exports = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            exports.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{collector.server_port}")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
        fake = fake_for("vllm", "A secret answer.")
        reply = behind(fake, otel=True).post("chat", request_for("chat", "A secret question."), TRACEPARENT).json
        [export] = wait_for(lambda: exports)
        collector.shutdown()

    [span] = ExportTraceServiceRequest.FromString(export).resource_spans[0].scope_spans[0].spans
    attributes = {attribute.key: attribute.value for attribute in span.attributes}
    assert (span.trace_id.hex(), span.name.split()[0], b"secret" in export) == (TRACE, "chat", False)
    assert attributes["gen_ai.usage.output_tokens"].int_value == reply["usage"]["completion_tokens"]
    assert any(span.span_id.hex() in headers.get("traceparent", "") for headers in fake.headers)
