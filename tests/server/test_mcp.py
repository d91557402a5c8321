"""Tools that the server runs, through the official SDKs and a real MCP server."""

import json

import pytest

from descant.trace.replay_file import replay_file
from tests.support.mcp_server import weather_server
from tests.support.server import WEATHER, request_for, site_of, wait_for
from tests.support.turns import OSLO, hermes_call

SECRET = "a-clients-own-secret"


def call(city="Oslo", server="sky"):
    return hermes_call(json.dumps({"city": city}), f"mcp__{server}__get_weather")


@pytest.fixture(scope="module")
def running():
    with weather_server() as server:
        yield server


@pytest.fixture
def weather(running):
    running.cities.clear()
    running.requests.clear()
    return running


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mcp")


@pytest.fixture(scope="module")
def site(running, folder):
    named = (running.url, running.url.replace("/mcp", "/moved"), f"web_search={running.url}")
    with site_of("hermes", mcp_servers=named, store=str(folder / "store.db"), record=folder) as site:
        yield site


def tool(weather, **fields):
    return {"type": "mcp", "server_label": "sky", "server_url": weather.url, "require_approval": "never"} | fields


def ask(site, tools, input="Weather?", **fields):
    with site.openai.responses.stream(model="m", input=input, tools=tools, **fields) as stream:
        return stream.get_final_response()


def kinds(response):
    return [item.type for item in response.output]


def test_the_model_calls_a_tool_and_reads_its_result(site, weather):
    response = ask(site.play(call(), "It is mild."), [tool(weather)])
    assert kinds(response) == ["mcp_list_tools", "mcp_call", "message"]
    listing, used, _ = response.output
    assert [each.name for each in listing.tools] == ["get_weather", "sound_alarm"]
    assert (used.server_label, used.name, used.arguments, used.output) == (
        "sky",
        "get_weather",
        OSLO,
        "It is 17 degrees.",
    )
    first, second = site.prompts
    assert second.startswith(first + call())
    assert "It is 17 degrees." in second
    assert response.usage.input_tokens == sum(len(request.prompt_ids) for request in site.engine.requests)

    later = ask(site.play("Yes."), [tool(weather)], "Sure?", previous_response_id=response.id)
    assert kinds(later) == ["message"]
    assert site.prompts[0].startswith(second + "It is mild.")
    assert weather.cities == ["Oslo"]


def test_a_calls_events_come_in_order(site, weather):
    body = {"model": "m", "input": "Weather?", "tools": [tool(weather)], "stream": True}
    events = site.play(call(), "Mild.").post("responses", body).events
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"].removeprefix("response.") for event in events if event.get("output_index") == 1] == [
        *("output_item.added", "mcp_call.in_progress", "mcp_call_arguments.delta", "mcp_call_arguments.done"),
        *("mcp_call.completed", "output_item.done"),
    ]


@pytest.mark.parametrize("allowed", [["get_weather"], {"read_only": True}])
def test_only_allowed_tools_are_offered_or_run(site, weather, allowed):
    response = ask(site.play(hermes_call("{}", "mcp__sky__sound_alarm")), [tool(weather, allowed_tools=allowed)])
    assert "sound_alarm" not in site.prompts[0]
    assert "mcp_call" not in kinds(response)


@pytest.mark.parametrize("approve", [True, False])
def test_by_default_a_call_waits_for_approval(site, weather, approve):
    tools = [tool(weather, require_approval=None)]
    asked = ask(site.play(call()), tools)
    assert (kinds(asked), weather.cities) == (["mcp_list_tools", "mcp_approval_request"], [])

    answer = {"type": "mcp_approval_response", "approval_request_id": asked.output[1].id, "approve": approve}
    answered = ask(site.play("So."), tools, [answer], previous_response_id=asked.id)
    assert ("It is 17 degrees." if approve else "did not allow") in site.prompts[0]
    ask(site.play("Again."), tools, "More.", previous_response_id=answered.id)
    assert weather.cities == (["Oslo"] if approve else [])


def test_a_failure_and_a_timeout_are_results(site, weather, monkeypatch):
    monkeypatch.setattr("descant.server.rounds.mcp_session.PATIENCE_SECONDS", 1.5)
    response = ask(site.play(call("Atlantis") + call("Slow") + call(), "Sorry."), [tool(weather)])
    assert [item.status for item in response.output[1:4]] == ["failed", "failed", "completed"]
    assert "no such city" in site.prompts[1]
    assert "Error: it did not answer in 1.5 seconds" in site.prompts[1]


def test_a_result_is_bounded_and_stays_text(site, weather):
    response = ask(site.play(call("Long") + call("Sly"), "So."), [tool(weather)])
    assert response.output[1].output.endswith("[The result was cut here. It has 500000 characters.]")
    ids = site.engine.requests[1].prompt_ids
    assert site.prompts[1].count("<|im_end|>") == ids.count(site.model.tokens.controls["<|im_end|>"]) + 1


def test_no_more_calls_are_run_than_the_request_allows(site, weather):
    response = ask(site.play(call() + call("Rome"), "Done."), [tool(weather)], max_tool_calls=1)
    assert (weather.cities, response.output_text) == (["Oslo"], "Done.")


def test_a_call_for_the_client_ends_the_response(site, weather):
    response = ask(site.play(hermes_call() + call("Rome")), [tool(weather), {"type": "function"} | WEATHER])
    assert (kinds(response), len(site.prompts)) == (["mcp_list_tools", "function_call", "mcp_call"], 1)


def test_a_forced_call_is_forced_only_once(site, weather):
    choice = {"type": "mcp", "server_label": "sky", "name": "get_weather"}
    assert ask(site.play(call(), "Mild."), [tool(weather)], tool_choice=choice).output_text == "Mild."


def test_no_other_address_is_contacted(site, weather):
    unnamed = site.post(
        "responses", request_for("responses") | {"tools": [tool(weather, server_url=weather.url + "2")]}
    )
    assert (unnamed.status, unnamed.json["error"]["param"], weather.requests) == (400, "tools[0].server_url", [])
    moved = tool(weather, server_url=weather.url.replace("/mcp", "/moved"))
    answer = site.post("responses", request_for("responses") | {"tools": [moved]})
    assert answer.status == 424
    assert "redirects to another address" in answer.json["error"]["message"]
    assert {path for path, _ in weather.requests} == {"/moved"}


def test_credentials_reach_the_server_and_nothing_else(site, weather, folder, caplog):
    caplog.set_level("DEBUG", "descant")
    body = request_for("responses") | {"tools": [tool(weather, authorization=SECRET, headers={"X-Key": SECRET})]}
    answer = site.play(call(), "Mild.").post("responses", body)
    assert all(headers[b"authorization"] == f"Bearer {SECRET}".encode() for _, headers in weather.requests)
    name = answer.headers["x-request-id"]
    wait_for(lambda: list(folder.glob(f"*{name}-2.trace.json")))
    kept = b"".join(file.read_bytes() for file in folder.iterdir() if file.is_file())
    assert SECRET.encode() not in kept + answer.body + caplog.text.encode()
    replays = [replay_file(path) for path in sorted(folder.glob(f"*{name}*.trace.json"))]
    assert [(replay.error, replay.differences) for replay in replays] == [(None, [])] * 2


def test_the_operators_server_stands_for_web_search(site, weather):
    response = ask(site.play(call(server="web_search"), "Mild."), [{"type": "web_search"}])
    assert (response.output[1].server_label, weather.cities) == ("web_search", ["Oslo"])


def test_messages_has_them_too(site, weather):
    asking = {"model": "m", "max_tokens": 200, "mcp_servers": [{"type": "url", "name": "sky", "url": weather.url}]}
    asking["tools"] = [
        {"type": "mcp_toolset", "mcp_server_name": "sky", "configs": {"sound_alarm": {"enabled": False}}}
    ]
    messages = [{"role": "user", "content": "Weather?"}]
    with site.play(call(), "Mild.").anthropic.beta.messages.stream(messages=messages, **asking) as stream:
        reply = stream.get_final_message()
    use, result, text = reply.content
    assert (use.type, use.server_name, use.name, use.input) == ("mcp_tool_use", "sky", "get_weather", {"city": "Oslo"})
    assert (result.tool_use_id, result.content[0].text) == (use.id, "It is 17 degrees.")
    assert (text.text, reply.stop_reason) == ("Mild.", "end_turn")
    last = site.prompts[1]
    assert "sound_alarm" not in last

    messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": "Sure?"}]
    site.play("Yes.").anthropic.beta.messages.create(messages=messages, **asking)
    assert site.prompts[0].startswith(last + "Mild.")


def test_it_is_off_until_the_operator_names_a_server(weather):
    with site_of("hermes") as site:
        skipped = site.post("responses", request_for("responses") | {"tools": [tool(weather)]})
        refused = site.post("messages", request_for("messages", mcp_servers=[{"name": "sky", "url": weather.url}]))
    assert (skipped.headers["x-descant-skipped-tools"], refused.status, weather.requests) == ("mcp", 400, [])


ASKED = {"type": "mcp_approval_request", "id": "1", "server_label": "sky", "name": "get_weather", "arguments": OSLO}
APPROVED = [
    {"role": "user", "content": "Hi"},
    ASKED,
    {"type": "mcp_approval_response", "approval_request_id": "1", "approve": True},
]


def test_an_approval_runs_its_call_now_or_never(site, weather):
    later = [{"role": "assistant", "content": "Well."}, {"role": "user", "content": "Thanks."}]
    ask(site.play("So."), [tool(weather)], [*APPROVED, *later])
    undeclared = site.post("responses", {"model": "m", "input": APPROVED})
    compacted = site.send("POST", "/v1/responses/compact", {"model": "m", "input": APPROVED[:2]})
    assert (weather.cities, undeclared.status, compacted.status) == ([], 400, 400)


def test_a_request_whose_tool_has_run_is_not_to_be_sent_again(site, weather):
    answer_format = {"type": "json_schema", "name": "a", "schema": {"type": "object"}}
    body = {"model": "m", "input": APPROVED, "tools": [tool(weather)], "text": {"format": answer_format}}
    answer = site.play("No JSON.").post("responses", body)
    assert (answer.status, answer.headers["x-should-retry"], weather.cities) == (502, "false", ["Oslo"])


def test_results_that_fill_the_context_still_reach_the_client(weather):
    with site_of("hermes", context_length=1000, mcp_servers=(weather.url,)) as site:
        response = site.play(call("Long") * 5).openai.responses.create(model="m", input="Hi", tools=[tool(weather)])
    assert (response.status, kinds(response).count("mcp_call")) == ("incomplete", 5)


def test_a_mistake_never_lets_more_tools_run(site, weather):
    mistyped = [tool(weather, allowed_tools={"names": ["get_weather"]})]
    shadowed = [tool(weather, server_label="web_search", require_approval="always"), {"type": "web_search"}]
    for tools in (mistyped, shadowed):
        assert site.post("responses", {"model": "m", "input": "Hi", "tools": tools}).status == 400
