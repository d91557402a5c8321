import itertools
import json
import random

import pytest

from descant.api import read_conversation
from descant.api.custom_input import CustomInput
from descant.core.conversation import Call, ToolChoice
from descant.prompt.images import as_notes
from tests.support.sdks import assert_valid
from tests.support.server import WEATHER, request_for, site_of
from tests.support.turns import NEXT, harmony_answer, harmony_call, harmony_thought, hermes_call, thought, xml_call

PATCH = '*** Begin Patch\n*** Add File: a.txt\n+say "hi" \\ 🦜\n*** End Patch\n'
APPLY_PATCH = {"type": "custom", "name": "apply_patch", "description": "Edits files."}
NAMESPACE = {
    "type": "namespace",
    "name": "mcp__wx",
    "description": "Forecasts.",
    "tools": [{"type": "function"} | WEATHER],
}


def stream(site, **fields):
    answer = site.post("responses", request_for("responses", stream=True) | fields)
    assert_valid("responses", answer)
    return answer.events


def deltas(events, kind):
    return [event["delta"] for event in events if event["type"] == f"response.{kind}.delta"]


@pytest.mark.parametrize(
    ("format", "output"),
    [
        ("harmony", harmony_call(json.dumps({"input": PATCH}), "apply_patch")),
        ("qwen3_xml", "</think>\n\n" + xml_call("apply_patch", input=PATCH)),
    ],
    ids=["json", "xml"],
)
def test_a_custom_tool_streams_its_raw_input(sites, format, output):
    events = stream(sites(format).play(output, batch_size=2), tools=[APPLY_PATCH])
    (item,) = events[-1]["response"]["output"]
    assert (item["type"], item["name"], item["input"]) == ("custom_tool_call", "apply_patch", PATCH)
    pieces = deltas(events, "custom_tool_call_input")
    assert len(pieces) > 3
    assert "".join(pieces) == PATCH


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (json.dumps({"input": PATCH}), PATCH),
        (json.dumps({"input": PATCH}, ensure_ascii=False, indent=2), PATCH),
        ('{"input": "a\\ud83d b\\ud83d\\ud83d\\ude00\\udc00\\ud83d"}', "a\ufffd b\ufffd😀\ufffd\ufffd"),
        ('{"input": "x", "more": "y"}', "x"),
        ('{"why": "y", "input": "x"}', "x"),
        ('{"patch": "x"}', "x"),
        ("{}", ""),
        ('{"input": 12}', '{"input": 12}'),
        ('{"input": "cut sho', "cut sho"),
    ],
)
def test_a_custom_input_does_not_depend_on_how_its_arguments_are_cut(arguments, text):
    chance = random.Random(0)
    for _ in range(20):
        cuts = [0, *sorted(chance.choices(range(len(arguments)), k=chance.randint(0, 30))), len(arguments)]
        reader = CustomInput()
        assert "".join(reader.feed(arguments[a:b]) for a, b in itertools.pairwise(cuts)) + reader.finish() == text


def test_a_custom_tool_s_grammar_is_shown_to_the_model(hermes):
    grammar = {"type": "grammar", "syntax": "regex", "definition": "[a-z]+!"}
    stream(hermes.play("Hi."), tools=[APPLY_PATCH | {"format": grammar}])
    assert "[a-z]+!" in hermes.prompts[0]


@pytest.mark.parametrize("key", ["input", "patch"])
def test_a_custom_tool_s_input_that_breaks_its_grammar_is_never_done(hermes, key):
    tools = [APPLY_PATCH | {"format": {"type": "grammar", "syntax": "regex", "definition": "[a-z]+!"}}]
    good, bad = (
        stream(hermes.play(hermes_call(f'{{"{key}": "{text}"}}', "apply_patch")), tools=tools)
        for text in ("go!", "go?")
    )
    assert good[-1]["response"]["output"][0]["input"] == "go!"
    assert "breaks its grammar" in bad[-1]["response"]["error"]["message"]
    assert not [event for event in bad if event["type"].endswith(".done")]


@pytest.mark.parametrize("arguments", ['{"input": "rm -rf /tmp/"old build""}', '{"input": "rm -rf /tmp/'])
def test_a_malformed_custom_call_is_never_done(hermes, arguments):
    events = stream(hermes.play(hermes_call(arguments, "apply_patch")), tools=[APPLY_PATCH])
    assert "input to 'apply_patch' is malformed" in events[-1]["response"]["error"]["message"]
    assert not [event for event in events if event["type"].endswith(".done")]


def test_a_namespace_is_flat_for_the_model_and_split_for_the_client(hermes):
    events = stream(hermes.play(hermes_call(name="mcp__wx__get_weather")), tools=[NAMESPACE])
    (call,) = events[-1]["response"]["output"]
    assert (call["namespace"], call["name"]) == ("mcp__wx", "get_weather")
    assert "mcp__wx__get_weather" in hermes.prompts[0]
    assert "Forecasts." in hermes.prompts[0]
    assert read_conversation({"input": [call]}).messages[0].calls[0].name == "mcp__wx__get_weather"


def test_additional_tools_are_offered(hermes):
    items = [
        {"type": "additional_tools", "role": "developer", "tools": [APPLY_PATCH]},
        {"role": "user", "content": "Go."},
    ]
    events = stream(hermes.play(hermes_call('{"input": "x"}', "apply_patch")), input=items)
    assert events[-1]["response"]["output"][0]["type"] == "custom_tool_call"
    assert "apply_patch" in hermes.prompts[0]
    assert "get_weather" in hermes.prompts[0]


def test_hosted_tools_are_skipped_with_a_header_and_a_warning(hermes, caplog):
    answer = hermes.play("Hi.").post(
        "responses", request_for("responses") | {"tools": [{"type": "web_search"}, APPLY_PATCH]}
    )
    assert answer.headers["x-descant-skipped-tools"] == "web_search"
    assert answer.json["tools"] == [APPLY_PATCH]
    assert "web_search" in caplog.text


def test_a_message_ahead_of_a_call_is_commentary(harmony):
    harmony.play(f"<|channel|>commentary<|message|>Checking.{NEXT}{harmony_call()}", harmony_answer("Rain."))
    assert [stream(harmony)[-1]["response"]["output"][0]["phase"] for _ in range(2)] == ["commentary", "final_answer"]


@pytest.mark.parametrize("summary", [None, "auto"])
def test_reasoning_goes_out_in_all_three_carriers(hermes, summary):
    events = stream(hermes.play(thought("One two three.") + "Hi."), reasoning={"summary": summary})
    item = events[-1]["response"]["output"][0]
    assert item["content"][0]["text"] == item["summary"][0]["text"] == "One two three."
    assert item["encrypted_content"]
    pieces = deltas(events, "reasoning_text")
    assert deltas(events, "reasoning_summary_text") == (pieces if summary else ["One two three."])


def test_any_one_carrier_brings_reasoning_back(harmony):
    item, call = stream(harmony.play(harmony_thought("My own thought.") + harmony_call()))[-1]["response"]["output"]
    seal = item["encrypted_content"]
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "rain"}
    for carriers in (
        {"content": item["content"]},
        {"summary": item["summary"], "content": [], "encrypted_content": None},
        {"encrypted_content": seal, "summary": [{"type": "summary_text", "text": "A summary."}]},
        {"encrypted_content": seal[:-8] + "A" * 8, "summary": item["summary"]},
        {"encrypted_content": "another vendor's", "content": item["content"]},
    ):
        question = {"role": "user", "content": "A question that no remembered turn follows."}
        stream(harmony.play(harmony_answer("Rain.")), input=[question, {"type": "reasoning"} | carriers, call, result])
        assert harmony.prompts[0].count("My own thought.") == 1


def test_open_responses_event_names_are_an_option():
    with site_of("hermes", reasoning_events="open-responses") as site:
        events = site.play(thought("Hm.") + "Hi.").post("responses", request_for("responses", stream=True)).events
    assert "".join(deltas(events, "reasoning")) == "Hm."
    assert not deltas(events, "reasoning_text")


def test_adjacent_items_are_one_turn():
    items = [
        {"role": "user", "content": "Go."},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "custom_tool_call", "call_id": "a", "name": "apply_patch", "input": "é\n"},
        {"role": "assistant", "content": [{"type": "output_text", "text": "And:"}]},
        {"type": "function_call", "call_id": "b", "name": "f", "arguments": '{"cut'},
        {"type": "custom_tool_call_output", "call_id": "a", "output": [{"type": "input_image", "image_url": "data:"}]},
    ]
    system, _, turn, result = as_notes(read_conversation({"instructions": "Be brief.", "input": items})).messages
    assert (system.role, system.content) == ("system", "Be brief.")
    assert (turn.reasoning, turn.content) == ("Hm.", "And:")
    assert turn.calls == (Call("a", "apply_patch", '{"input": "é\\n"}'), Call("b", "f", '{"cut'))
    assert result.content == "[image omitted: this model reads only text]"


@pytest.mark.parametrize(
    ("choice", "meaning"),
    [
        ({"type": "custom", "name": "apply_patch"}, ToolChoice("required", ("apply_patch",), parallel=False)),
        (
            {"type": "function", "name": "get_weather"},
            ToolChoice("required", ("mcp__wx__get_weather",), parallel=False),
        ),
        (
            {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "custom", "name": "apply_patch"}]},
            ToolChoice("auto", ("apply_patch",)),
        ),
    ],
)
def test_tool_choice_can_name_any_kind_of_tool(choice, meaning):
    assert (
        read_conversation({"input": "Go.", "tools": [APPLY_PATCH, NAMESPACE], "tool_choice": choice}).tool_choice
        == meaning
    )


def test_the_token_limit_leaves_the_last_item_and_the_response_incomplete(hermes):
    last = stream(hermes.play(thought("Hm.") + "word " * 50), max_output_tokens=20)[-1]
    assert (last["type"], last["response"]["incomplete_details"]) == (
        "response.incomplete",
        {"reason": "max_output_tokens"},
    )
    assert [item["status"] for item in last["response"]["output"]] == ["completed", "incomplete"]


def test_logprobs_go_with_the_text(hermes):
    events = stream(hermes.play(thought("Hm.") + "Hi there."), include=["message.output_text.logprobs"])
    tokens = [token for event in events if event["type"] == "response.output_text.delta" for token in event["logprobs"]]
    assert "".join(token["token"] for token in tokens) == "Hi there."
    assert events[-1]["response"]["output"][1]["content"][0]["logprobs"] == tokens


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": [{"type": "seance"}]}, "input[0].type: items of type 'seance' are not supported"),
        ({"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id: this field is required"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice.type: invalid enum value 'web_search'"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format: the type json_schema needs a schema"),
    ],
)
def test_what_cannot_be_served_is_refused(hermes, change, message):
    assert hermes.post("responses", request_for("responses") | change).json["error"]["message"] == message
