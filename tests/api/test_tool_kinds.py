"""Tools that are not plain functions: those that a vendor defines, those that are loaded later, and older forms."""

import json

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.support.sdks import assert_valid
from tests.support.server import WEATHER, request_for

FOG = {"name": "fog_report", "description": "Visibility at sea.", "defer_loading": True}


def calling(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def assert_extends(site):
    """The second prompt starts with the first, and with the call that the model wrote after it."""
    first, second = site.prompts
    assert second.startswith(first + "<tool_call>")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("tool", "arguments", "fields", "result", "told"),
    [
        (
            {"type": "shell", "environment": {"type": "local"}},
            {"commands": ["ls"]},
            {"action": {"commands": ["ls"], "timeout_ms": None, "max_output_length": None}},
            {"output": [{"stdout": "log.txt", "stderr": "", "outcome": {"type": "exit", "exit_code": 2}}]},
            "Exit code: 2\nstdout:\nlog.txt",
        ),
        (
            {"type": "local_shell"},
            {"command": ["pwd"]},
            {"action": {"type": "exec", "command": ["pwd"], "env": {}}},
            {"output": "/quay"},
            "/quay",
        ),
        (
            {"type": "apply_patch"},
            {"type": "delete_file", "path": "log.txt", "diff": ""},
            {"operation": {"type": "delete_file", "path": "log.txt"}},
            {"status": "failed", "output": "No such file"},
            "The patch failed.\nNo such file",
        ),
        (
            {"type": "tool_search", "execution": "client"},
            {"query": "fog"},
            {"arguments": {"query": "fog"}, "execution": "client"},
            {"tools": [{"type": "function"} | FOG]},
            "Visibility at sea.",
        ),
    ],
    ids=["shell", "local_shell", "apply_patch", "tool_search"],
)
def test_a_tool_of_openai_s_has_its_own_items(hermes, stream, tool, arguments, fields, result, told):
    kind = tool["type"]
    hermes.play(calling(kind, **arguments), "Done.")
    body = {"model": "m", "input": f"Use {kind}, {stream}.", "tools": [tool]}
    answer = hermes.post("responses", body | {"stream": stream})
    assert_valid("responses", answer)
    response = answer.events[-1]["response"] if stream else answer.json
    [call] = response["output"]
    assert call.items() >= ({"type": f"{kind}_call", "status": "completed"} | fields).items()
    assert "x-descant-skipped-tools" not in answer.headers

    output_type = "tool_search_output" if kind == "tool_search" else f"{kind}_call_output"
    output = {"type": output_type, "call_id": call["call_id"]} | result
    hermes.post("responses", body | {"input": [output], "previous_response_id": response["id"]})
    assert told in hermes.prompts[1]
    assert_extends(hermes)


def test_a_shell_call_without_commands_never_reaches_the_client(hermes):
    body = {"model": "m", "input": "Go.", "tools": [{"type": "shell"}]}
    assert hermes.play(calling("shell", command="ls")).post("responses", body).status == 502


def test_a_shell_in_a_vendor_s_container_is_skipped(hermes):
    body = {"model": "m", "input": "Go.", "tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}
    assert hermes.play("Hi.").post("responses", body).headers["x-descant-skipped-tools"] == "shell"


@pytest.mark.parametrize(
    ("kind", "name", "arguments"),
    [
        ("bash_20250124", "bash", {"command": "ls"}),
        ("text_editor_20250728", "str_replace_based_edit_tool", {"command": "insert", "path": "/a", "insert_line": 2}),
        ("text_editor_20250124", "str_replace_editor", {"command": "undo_edit", "path": "/a"}),
        ("memory_20250818", "memory", {"command": "rename", "old_path": "/memories/a", "new_path": "/memories/b"}),
    ],
)
def test_a_tool_of_anthropic_s_is_shown_with_a_schema(hermes, kind, name, arguments):
    hermes.play(calling(name, **arguments))
    body = request_for("messages") | {"tools": [{"type": kind, "name": name, "strict": True}]}
    [use] = hermes.anthropic.beta.messages.create(**body).content
    assert (use.name, use.input) == (name, arguments)
    assert all(f'"{key}"' in hermes.prompts[0] for key in arguments)


@pytest.mark.parametrize("way", ["tool_reference", "tool_addition"])
def test_a_deferred_tool_enters_the_prompt_where_it_is_loaded(hermes, way):
    hermes.play(calling("get_weather", city="Wick"), calling("fog_report"))
    body = request_for("messages", f"Fog, by {way}?", tools=(WEATHER, FOG))
    [use] = hermes.post("messages", body).json["content"]
    result = {"type": "tool_result", "tool_use_id": use["id"]}
    later = [{"role": "user", "content": [result | {"content": [{"type": way, "tool_name": "fog_report"}]}]}]
    if way == "tool_addition":
        addition = {"type": way, "tool": {"type": "tool_reference", "name": "fog_report"}}
        later = [{"role": "user", "content": [result]}, {"role": "system", "content": [addition]}]
    body["messages"] += [{"role": "assistant", "content": [use]}, *later]
    assert hermes.post("messages", body).json["content"][0]["name"] == "fog_report"
    assert [prompt.count("Visibility at sea.") for prompt in hermes.prompts] == [0, 1]
    assert_extends(hermes)


@pytest.mark.parametrize(
    ("api", "search"),
    [("responses", {"type": "tool_search"}), ("messages", {"type": "tool_search_tool_regex_20251119", "name": "s"})],
)
def test_behind_a_search_that_only_its_vendor_runs_deferred_tools_are_shown(hermes, api, search):
    body = request_for(api, tools=(FOG,))
    body["tools"].append(search)
    assert hermes.play("Hi.").post(api, body).headers["x-descant-ignored"] == "tools[].defer_loading"
    assert "Visibility at sea." in hermes.prompts[0]


def test_a_withdrawn_tool_stays_listed_but_cannot_be_called(hermes):
    update = {"type": "configuration_update", "tools": {"remove": [{"type": "function", "name": "get_weather"}]}}
    body = request_for("responses") | {"input": [{"role": "user", "content": "Go."}, update]}
    hermes.play("Hi.").post("responses", body)
    assert WEATHER["description"] in hermes.prompts[0]
    assert "no longer call these tools: get_weather" in hermes.prompts[0]
    assert "no tool to call" in hermes.post("responses", body | {"tool_choice": "required"}).json["error"]["message"]


def chat(site, body, stream):
    if not stream:
        return site.openai.chat.completions.create(**body).choices[0]
    state = ChatCompletionStreamState()
    for chunk in site.openai.chat.completions.create(**body, stream=True):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot.choices[0]


@pytest.mark.parametrize("stream", [False, True])
def test_the_older_functions_get_a_function_call(hermes, stream):
    hermes.play(calling("get_weather", city="Oslo") + "\n" + calling("get_weather", city="Wick"), "Mild.")
    body = {"model": "m", "messages": [{"role": "user", "content": "Weather?"}], "functions": [WEATHER]}
    choice = chat(hermes, body, stream)
    call = choice.message.function_call
    assert (choice.finish_reason, call.name, call.arguments) == ("function_call", "get_weather", '{"city": "Oslo"}')
    assert not choice.message.tool_calls
    body["messages"].append({"role": "assistant", "function_call": {"name": call.name, "arguments": call.arguments}})
    body["messages"].append({"role": "function", "name": call.name, "content": "7 degrees"})
    assert chat(hermes, body, stream).message.content == "Mild."
    assert "<tool_response>\n7 degrees" in hermes.prompts[1]


@pytest.mark.parametrize("stream", [False, True])
def test_a_custom_tool_on_chat_gets_free_text(hermes, stream):
    hermes.play(calling("shout", input='say "é"\n'), "Done.")
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "say .*\\n"}}
    tool = {"type": "custom", "custom": {"name": "shout", "format": grammar}}
    body = request_for("chat", f"Shout, {stream}.") | {"tools": [tool]}
    [call] = chat(hermes, body, stream).message.tool_calls
    sent_back = call.model_dump(include={"id", "type", "custom"}, warnings=False)
    assert (call.type, sent_back["custom"]) == ("custom", {"name": "shout", "input": 'say "é"\n'})
    body["messages"].append({"role": "assistant", "tool_calls": [sent_back]})
    body["messages"].append({"role": "tool", "tool_call_id": call.id, "content": "Heard."})
    chat(hermes, body, stream)
    assert_extends(hermes)


def test_a_hosted_call_among_others_leaves_each_result_with_its_call(hermes):
    calls = [{"type": "function_call", "call_id": name, "name": "get_weather", "arguments": "{}"} for name in "ab"]
    results = [{"type": "function_call_output", "call_id": name, "output": f"RESULT {name}"} for name in "ba"]
    search = {"type": "web_search_call", "id": "s", "results": [{"url": "data:image/png;base64,AAAA", "title": "HIT"}]}
    hermes.play("Hi.").post("responses", request_for("responses") | {"input": [calls[0], search, calls[1], *results]})
    [prompt] = hermes.prompts
    assert prompt.rindex("<tool_call>") < prompt.index("RESULT a") < prompt.index("HIT") < prompt.index("RESULT b")
    assert "AAAA" not in prompt


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_a_deferred_tool_that_nothing_could_load_is_shown(hermes, api):
    answer = hermes.play("Hi.").post(api, request_for(api, tools=(FOG,)))
    assert (answer.headers["x-descant-ignored"], FOG["description"] in hermes.prompts[0]) == (
        "tools[].defer_loading",
        True,
    )


def test_a_deferred_function_is_in_a_namespace_of_its_own_name(hermes):
    body = request_for("responses", "In its own namespace?", tools=(FOG,))
    first = hermes.play(calling("fog_report")).post("responses", body).json
    [call] = first["output"]
    assert (call["namespace"], call["name"]) == ("fog_report", "fog_report")
    output = {"type": "function_call_output", "call_id": call["call_id"], "output": "Clear."}
    hermes.post("responses", body | {"input": [output], "previous_response_id": first["id"]})
    assert "__" not in hermes.prompts[1]


def test_a_small_request_cannot_load_gigabytes_of_tools(hermes):
    references = [{"type": "tool_reference", "tool_name": "fog_report"}] * 2000
    body = request_for("messages", tools=(WEATHER, FOG | {"description": "x" * 100_000}))
    body["messages"] = [
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": references}]}
    ]
    assert "too many tools" in hermes.post("messages", body).json["error"]["message"]


def test_a_call_to_a_withdrawn_shell_never_reaches_the_client(hermes):
    update = {"type": "configuration_update", "tools": {"remove": [{"type": "shell"}]}}
    body = {"model": "m", "input": [{"role": "user", "content": "Go."}, update], "tools": [{"type": "shell"}]}
    assert hermes.play(calling("shell", commands=["ls"])).post("responses", body).status == 502


def test_half_a_character_in_a_search_is_replaced(hermes):
    body = {"model": "m", "input": "Go.", "tools": [{"type": "tool_search", "execution": "client"}]}
    [call] = hermes.play(calling("tool_search", query="\ud83d 🦜")).post("responses", body).json["output"]
    assert call["arguments"] == {"query": "\ufffd 🦜"}


def test_claude_code_s_web_search_gets_an_error_and_not_an_invented_result(hermes):
    body = request_for("messages", system="x-anthropic-billing-header: cc_version=2;\nSearch.")
    answer = hermes.post("messages", body | {"tools": [{"type": "web_search_20250305", "name": "web_search"}]})
    assert "cannot run web_search_20250305" in answer.json["error"]["message"]


def test_a_default_that_the_client_fills_in_is_no_edit(hermes):
    tool = {"name": "edit", "parameters": {"properties": {"all": {"type": "boolean", "default": False}}}}
    body = request_for("messages", tools=(tool,))
    [use] = hermes.play(calling("edit")).post("messages", body).json["content"]
    body["messages"].append({"role": "assistant", "content": [use | {"input": {"all": False}}]})
    body["messages"].append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": use["id"]}]})
    hermes.post("messages", body)
    assert hermes.prompts[1].startswith(hermes.prompts[0] + calling("edit"))
