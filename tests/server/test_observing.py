"""Metrics and the request log."""

from datetime import datetime

import pytest

from tests.server.support import CALL, HELLO, fake_engine, front_of, metrics_of
from tests.support.server import APIS, PATHS, request_for, wait_for

UNCLOSED = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}\n</tool_call>'


def test_metrics_add_up_to_what_clients_were_told():
    with front_of(fake_engine([f"<think>\nHm.\n</think>\n\n{HELLO}", CALL, UNCLOSED, CALL], cached_tokens=5)) as front:
        first = request_for("chat")
        replies = [front.post("chat", first).json, front.post("chat", first).json]
        result = {
            "role": "tool",
            "tool_call_id": replies[1]["choices"][0]["message"]["tool_calls"][0]["id"],
            "content": "1",
        }
        turns = [*first["messages"], replies[1]["choices"][0]["message"], result]
        replies += [front.post("chat", first | fields).json for fields in ({"messages": turns}, {"max_tokens": 50})]
        total = metrics_of(front)
        front.fake.fail("dies")
        front.post("messages", request_for("messages", stream=True))
        front.post("responses", b"{")
        front.send("GET", "/a-path-of-the-clients")
        later = metrics_of(front)

    usages = [reply["usage"] for reply in replies]
    assert total("requests_total", route=PATHS["chat"], status="200", error="") == 4
    assert total("prompt_tokens_total") == sum(usage["prompt_tokens"] for usage in usages)
    assert total("output_tokens_total") == sum(usage["completion_tokens"] for usage in usages)
    assert total("reasoning_tokens_total") == usages[0]["completion_tokens_details"]["reasoning_tokens"] > 0
    assert total("cached_tokens_total") == 20
    assert [total("calls_total", status=status) for status in ("ok", "repaired", "truncated")] == [1, 1, 1]
    assert total("call_repairs_total") == 1
    assert [total("history_lookups_total", result=result) for result in ("hit", "first_turn")] == [1, 3]
    assert total("time_to_first_token_seconds_count") == total("request_duration_seconds_count") == 4
    assert 0 < total("time_to_first_token_seconds_sum") < total("request_duration_seconds_sum")
    assert (total("engine_errors_total"), later("engine_errors_total"), later("requests_running")) == (0, 1, 0)
    assert later("requests_total", route=PATHS["messages"], status="200", error="engine_error") == 1
    assert later("requests_total", route=PATHS["responses"], status="400", error="invalid_json") == 1
    assert later("requests_total", route="", status="404") == 1


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [True, False])
def test_each_request_has_one_line_with_the_id_of_its_header(site, log, api, stream):
    answer = site.play(CALL).post(api, request_for(api, stream=stream))
    request_id = answer.headers["x-request-id"]
    line = wait_for(lambda: log.line_of(request_id))
    assert answer.headers["request-id"] == request_id
    assert sum(request_id in text for text in log.lines) == 1
    assert datetime.fromisoformat(line.pop("time")).tzinfo
    assert 0 < line.pop("first_token_seconds") <= line.pop("seconds")
    assert line == {
        "id": request_id,
        "method": "POST",
        "route": PATHS[api],
        "status": 200,
        "model": site.model.name,
        "prompt_tokens": len(site.engine.requests[0].prompt_ids),
        "cached_tokens": 0,
        "output_tokens": len(site.model.encode(CALL)) + 1,
        "reasoning_tokens": 0,
        "finish": "tool_calls",
        "calls": {"ok": 1},
    }


@pytest.mark.parametrize("api", APIS)
def test_a_refusal_has_an_id_and_a_line(site, log, api):
    answer = site.post(api, {})
    line = wait_for(lambda: log.line_of(answer.headers["x-request-id"]))
    assert (line["status"], line["error"]) == (400, "invalid_request")


@pytest.mark.parametrize("kind", ["llamacpp", "sglang"])
def test_cached_tokens_are_counted_when_descant_ends_the_stream(kind):
    with front_of(fake_engine(["One. Two. Three."], kind=kind, cached_tokens=7)) as front:
        reply = front.post("chat", request_for("chat", stop="Two")).json
    assert (reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens_details"]) == (
        "One. ",
        {"cached_tokens": 7},
    )
