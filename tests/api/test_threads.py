"""Anthropic's threads, through its own tool runner."""

import anthropic
import pytest

from descant.trace.reading import read_trace
from descant.trace.rerun import Rerun
from tests.clients.stage import ANSWER, Stage
from tests.support.server import Client, request_for, site_of


@anthropic.beta_tool
def tide(day: int) -> str:
    """Give the time of high water."""
    return f"high water at 0{day}:10"


def run_loop(stage, *, stream):
    stage.play(*(stage.calling("tide", {"day": day}) for day in range(5)), stage.answering())
    question = {"role": "user", "content": f"Tides, {stream}?"}
    settings = {"model": "m", "max_tokens": 999, "system": "Keep the log.", "tools": [tide], "stream": stream}
    final = stage.site.anthropic.beta.messages.tool_runner(messages=[question], **settings).until_done()
    assert final.content[-1].text == ANSWER
    assert all(f"high water at 0{day}:10" in stage.prompts[-1] for day in range(5))
    stage.check_each_prompt_extends_the_last(6)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", ["harmony", "qwen3_xml"])
def test_the_tool_runner_keeps_its_conversation_in_a_thread(sites, format, stream):
    run_loop(Stage(sites(format), format), stream=stream)


def test_without_a_store_the_tool_runner_sends_the_whole_conversation():
    with site_of("harmony") as site:
        with pytest.raises(anthropic.BadRequestError) as refusal:
            site.anthropic.beta.messages.create(**request_for("messages"), thread={"type": "create"})
        assert type(refusal.value).__name__ == "ThreadUnsupportedRequestError"
        run_loop(Stage(site, "harmony"), stream=False)


def test_a_thread_belongs_to_its_key_and_its_trace_replays(tmp_path):
    traces = tmp_path / "traces"
    with site_of("hermes", store=str(tmp_path / "db"), api_keys=("one", "two"), record=traces) as site:
        site.play("Hello.")
        owner, other = Client(site.url, "one"), Client(site.url, "two")
        first = owner.post("messages", request_for("messages", thread={"type": "create"})).json
        body = {"model": "m", "messages": [{"role": "user", "content": "Again."}]}
        body["thread"] = {"type": "continue", "previous_message_id": first["id"]}
        assert other.post("messages", body).json["error"]["details"] == {"error_code": "thread_not_found"}
        assert owner.send("GET", f"/v1/responses/{first['id']}").status == 404
        count = owner.send("POST", "/v1/messages/count_tokens", body).json["input_tokens"]
        assert owner.post("messages", body).json["usage"]["input_tokens"] == count
    [trace] = [trace for trace in map(read_trace, traces.glob("*.json")) if trace.request.resolved]
    conversation = Rerun(trace, trace.generation, None, None).conversation
    assert [message.content for message in conversation.messages] == ["Weather in Oslo?", "Hello.", "Again."]
    assert [tool.name for tool in conversation.tools] == ["get_weather"]


def test_an_answer_that_the_client_began_is_kept_in_one_piece(hermes):
    body = request_for("messages", thread={"type": "create"})
    body["messages"].append({"role": "assistant", "content": "It is"})
    first = hermes.play(" mild.").post("messages", body).json
    thread = {"type": "continue", "previous_message_id": first["id"]}
    hermes.post("messages", request_for("messages", "Thanks.", thread=thread))
    assert "It is mild.<|im_end|>" in hermes.prompts[1]
