"""What a request holds that does not reach the model is named, and text in any kind of part does reach it."""

import base64
import gzip
import json

import anthropic
import openai
import pytest
import zstandard

from descant.config import Limits
from tests.support.server import APIS, request_for, site_of, wait_for

NOTE = base64.b64encode("\ufeffNo anchoring.\r\n".encode()).decode()
PDF = base64.b64encode(b"%PDF-1.7 plain enough").decode()


def user_parts(api, *parts):
    return request_for(api) | {"input" if api == "responses" else "messages": [{"role": "user", "content": parts}]}


@pytest.mark.parametrize("api", APIS)
def test_an_unknown_field_is_named_in_the_header_the_log_and_the_trace(api, tmp_path, caplog):
    body = user_parts(api, {"type": "text", "text": "Hi", "colour": "red"}) | {"min_tokens": 5, "a\r\nb": False}
    with site_of("hermes", record=tmp_path) as site:
        answer = site.play("Hello.").post(api, body)
        [trace] = wait_for(lambda: list(tmp_path.glob("*.json")))
    history = "input" if api == "responses" else "messages"
    named = ["min_tokens", "a__b", f"{history}[].content[].colour"]
    assert (answer.status, answer.headers["x-descant-ignored"]) == (200, ", ".join(named))
    assert ", ".join(named) in caplog.text
    assert json.loads(trace.read_text())["request"]["ignored"] == named


@pytest.mark.parametrize("api", APIS)
def test_an_ordinary_request_has_nothing_named(hermes, api):
    body = request_for(api, user="u", metadata={"a": "b"}, surprise=None)
    assert "x-descant-ignored" not in hermes.play("Hello.").post(api, body).headers


@pytest.mark.parametrize(
    ("api", "part"),
    [
        ("chat", {"type": "file", "file": {"filename": "rules.txt", "file_data": f"data:text/plain;base64,{NOTE}"}}),
        ("responses", {"type": "input_file", "filename": "rules.txt", "file_data": NOTE}),
        ("messages", {"type": "document", "title": "rules.txt", "source": {"type": "text", "data": "No anchoring."}}),
        ("messages", {"type": "search_result", "source": "rules.txt", "content": [{"text": "No anchoring."}]}),
    ],
)
def test_a_file_of_text_reaches_the_model_with_its_name(hermes, api, part):
    assert hermes.play("Hello.").post(api, user_parts(api, part)).status == 200
    assert '"rules.txt">\nNo anchoring.' in hermes.prompts[0]


@pytest.mark.parametrize(
    ("part", "cause"),
    [({"file_data": PDF}, "a PDF"), ({"file_data": "%%"}, "not base64"), ({"file_id": "f"}, "named by an id")],
)
def test_any_other_file_is_refused_from_a_user_and_named_from_a_tool(hermes, part, cause):
    part = {"type": "input_file"} | part
    error = hermes.post("responses", user_parts("responses", part)).json["error"]
    assert (error["param"], cause in error["message"]) == ("input[0].content[0].type", True)
    result = {"type": "function_call_output", "call_id": "a", "output": [part]}
    answer = hermes.play("Hello.").post("responses", request_for("responses") | {"input": [result]})
    assert answer.headers["x-descant-ignored"] == "input[].output[].input_file"
    assert "[file omitted" in hermes.prompts[0]


@pytest.mark.parametrize("format", ["hermes", "harmony"])
def test_documents_reach_a_model_whose_template_has_no_place_for_them(sites, format):
    site = sites(format).play("Hello.")
    site.post("chat", request_for("chat", documents=[{"title": "Rules", "text": "No anchoring."}, "No diving."]))
    assert all(text in site.prompts[0] for text in ("Rules", "No anchoring.", "No diving."))


def test_what_another_server_s_tools_found_stays_in_the_history(hermes):
    found = {"type": "web_search_result", "title": "Pier shut", "url": "u", "encrypted_content": "OPAQUE"}
    blocks = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "harbour news"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": [found]},
    ]
    turns = [{"role": "assistant", "content": blocks}, {"role": "user", "content": "And?"}]
    hermes.play("Hello.").post("messages", request_for("messages") | {"messages": turns})
    call = {"type": "mcp_call", "id": "m", "name": "news", "arguments": '{"q": "harbour news"}', "output": "Pier shut"}
    hermes.post("responses", request_for("responses") | {"input": [call, turns[1]]})
    assert len(hermes.prompts) == 2
    for prompt in hermes.prompts:
        assert prompt.index("harbour news") < prompt.index("<tool_response>") < prompt.index("Pier shut")
        assert "OPAQUE" not in prompt


@pytest.mark.parametrize("stream", [False, True])
def test_no_tokens_only_fills_the_engine_s_cache(hermes, stream):
    reading = hermes.play("Hello.").read("messages", request_for("messages", max_tokens=0), stream=stream)
    assert (reading.text, reading.finish) == ("", "length")
    assert [request.sampling.max_tokens for request in hermes.engine.requests] == [1]


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("ZSTD", zstandard.compress)])
def test_a_compressed_body_is_read_within_the_limit(encoding, compress):
    headers = {"content-encoding": encoding}
    data = json.dumps(request_for("chat")).encode()
    with site_of("hermes", limits=Limits(max_body_bytes=100_000)) as site:
        assert site.play("Hello.").post("chat", compress(data), headers).status == 200
        assert site.post("chat", compress(data + b" " * 20_000_000), headers).status == 413
        assert f"not valid {encoding.lower()}" in site.post("chat", data, headers).json["error"]["message"]


@pytest.mark.parametrize(("temperature", "tries"), [(0, 1), (1, 2)])
def test_the_sdks_do_not_retry_what_would_only_recur(hermes, temperature, tries):
    hermes.play("No call.")
    with pytest.raises(openai.InternalServerError):
        body = request_for("chat", tool_choice="required", temperature=temperature)
        hermes.openai.with_options(max_retries=1).chat.completions.create(**body)
    with pytest.raises(anthropic.InternalServerError):
        body = request_for("messages", tool_choice={"type": "any"}, extra_body={"temperature": temperature})
        hermes.anthropic.with_options(max_retries=1).messages.create(**body)
    assert len(hermes.prompts) == 2 * tries
