import anthropic
import pytest

from descant.api import read_conversation
from descant.core.conversation import ToolChoice
from descant.prompt.images import as_notes
from tests.support.server import request_for
from tests.support.turns import hermes_call, thought

TURN = thought("I need the tool.") + "One moment.\n" + hermes_call('{"city": "Oslo", "exact": 1.50}')


def without_ids(message):
    return [block.model_dump(include={"type", "thinking", "text", "name", "input"}) for block in message.content]


def test_the_sdk_accumulates_the_whole_message(hermes):
    hermes.play(TURN, batch_size=range(1, 9))
    with hermes.anthropic.messages.stream(**request_for("messages")) as stream:
        streamed = stream.get_final_message()
    whole = hermes.anthropic.messages.create(**request_for("messages"))
    assert (
        without_ids(streamed)
        == without_ids(whole)
        == [
            {"type": "thinking", "thinking": "I need the tool."},
            {"type": "text", "text": "One moment."},
            {"type": "tool_use", "name": "get_weather", "input": {"city": "Oslo", "exact": 1.5}},
        ]
    )
    assert streamed.stop_reason == whole.stop_reason == "tool_use"
    assert streamed.usage == whole.usage
    assert streamed.content[0].signature


def test_numbers_in_a_whole_message_keep_their_digits(hermes):
    assert b'"exact": 1.50' in hermes.play(TURN).post("messages", request_for("messages")).body


def test_omitted_thinking_comes_back_through_its_signature(hermes):
    body = request_for("messages", thinking={"type": "adaptive", "display": "omitted"})
    reading = hermes.play(TURN).read("messages", body)
    assert reading.reasoning == ""
    body["messages"] += reading.history
    assert read_conversation(body).messages[-1].reasoning == ""  # under another key
    result = {"type": "tool_result", "tool_use_id": reading.calls[0].id, "content": "rain"}
    body["messages"][0]["content"] = "An edit, so that no remembered turn is used."
    hermes.read("messages", body | {"messages": [*body["messages"], {"role": "user", "content": [result]}]})
    assert "I need the tool." in hermes.prompts[1]


def test_disabled_thinking_reaches_the_template_and_is_never_shown(hermes):
    reading = hermes.play("Hi.").read("messages", request_for("messages", thinking={"type": "disabled"}))
    assert hermes.prompts[0].endswith("</think>\n\n")
    assert reading.text == "Hi."


def test_results_keep_their_place_their_failure_and_a_note_of_their_image():
    content = [
        {"type": "tool_result", "tool_use_id": "a", "content": "no such city", "is_error": True},
        {"type": "tool_result", "tool_use_id": "b", "content": [{"type": "image", "source": {}}]},
        {"type": "text", "text": "Go on."},
    ]
    body = {"system": [{"type": "text", "text": "Be brief."}], "messages": [{"role": "user", "content": content}]}
    messages = as_notes(read_conversation(body)).messages
    assert [(message.role, message.call_id, message.content) for message in messages] == [
        ("system", "", "Be brief."),
        ("tool", "a", "Error: no such city"),
        ("tool", "b", "[image omitted: this model reads only text]"),
        ("user", "", "Go on."),
    ]


@pytest.mark.parametrize(
    ("choice", "meaning"),
    [
        ({"type": "auto"}, ToolChoice()),
        ({"type": "auto", "disable_parallel_tool_use": True}, ToolChoice(parallel=False)),
        ({"type": "any"}, ToolChoice("required")),
        ({"type": "none"}, ToolChoice("none")),
        ({"type": "tool", "name": "get_weather"}, ToolChoice("required", ("get_weather",), parallel=False)),
    ],
)
def test_every_tool_choice_is_read(choice, meaning):
    assert read_conversation(request_for("messages", tool_choice=choice)).tool_choice == meaning


def test_a_stop_sequence_is_named(hermes):
    message = hermes.play("One. Two. Three.").anthropic.messages.create(
        **request_for("messages", stop_sequences=["Two"])
    )
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == ("One. ", "stop_sequence", "Two")


def test_a_last_assistant_message_is_continued(hermes):
    body = request_for("messages")
    body["messages"].append({"role": "assistant", "content": "It is"})
    assert hermes.play(" sunny.").read("messages", body).text == " sunny."
    assert hermes.prompts[0].endswith("It is")


def test_counted_tokens_are_those_of_the_prompt(hermes):
    body = request_for("messages", system="Be brief.")
    used = hermes.play("Hi.").anthropic.messages.create(**body).usage.input_tokens
    del body["max_tokens"]
    assert hermes.anthropic.messages.count_tokens(**body).input_tokens == used


def test_anthropic_s_own_tools_are_skipped_with_a_header(hermes):
    body = request_for("messages")
    body["tools"].append({"type": "web_search_20250305", "name": "web_search"})
    assert hermes.play("Hi.").post("messages", body).headers["x-descant-skipped-tools"] == "web_search_20250305"


def test_errors_have_anthropic_s_body(hermes):
    with pytest.raises(anthropic.BadRequestError) as raised:
        hermes.anthropic.messages.create(**request_for("messages", tool_choice={"type": "tool", "name": "other"}))
    body = raised.value.body
    assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")
    assert body["error"]["message"] == "tool_choice: 'other' is not among the tools"
    assert body["request_id"] == raised.value.request_id
