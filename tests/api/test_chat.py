import pytest

from tests.support.sdks import assert_valid
from tests.support.server import request_for, site_of
from tests.support.turns import NEXT, harmony_answer, harmony_thought, hermes_call, thought


def test_a_call_s_first_delta_has_its_name_and_later_ones_only_arguments(hermes):
    chunks = hermes.play(hermes_call()).post("chat", request_for("chat", stream=True)).events
    first, *later = (call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", ()))
    assert first | {"id": ""} == {
        "index": 0,
        "id": "",
        "type": "function",
        "function": {"name": "get_weather", "arguments": ""},
    }
    assert len(later) > 2
    assert all(call.keys() == {"index", "function"} and call["function"].keys() == {"arguments"} for call in later)


def test_usage_is_streamed_only_on_request(hermes):
    body = request_for("chat", stream=True)
    assert not any("usage" in chunk for chunk in hermes.play("Hi.").post("chat", body).events)
    last = hermes.post("chat", body | {"stream_options": {"include_usage": True}}).events[-1]
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 3)


def test_messages_of_one_kind_are_joined_by_a_newline(harmony):
    output = harmony_thought("One.") + harmony_thought("Two.") + f"<|channel|>commentary<|message|>A.{NEXT}"
    reading = harmony.play(output + harmony_answer("B.")).read("chat", request_for("chat"))
    assert (reading.reasoning, reading.text) == ("One.\nTwo.", "A.\nB.")


def test_a_model_name_is_echoed_whatever_it_holds(hermes):
    name = "100%d \x01 \x02 %b"
    chunks = hermes.play("Hi %s.").post("chat", request_for("chat", stream=True, model=name)).events
    assert {chunk["model"] for chunk in chunks} == {name}


def test_the_reasoning_field_can_be_renamed():
    with site_of("hermes", reasoning_field="reasoning_content") as site:
        site.play(thought("Hm.") + "Hi.")
        assert site.post("chat", request_for("chat")).json["choices"][0]["message"]["reasoning_content"] == "Hm."
        assert b'"reasoning"' not in site.post("chat", request_for("chat", stream=True)).body


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_either_reasoning_field_is_read(hermes, field):
    call = {"id": "c", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Os'}}
    body = request_for("chat")
    body["messages"] += [{"role": "assistant", field: "My own thought.", "tool_calls": [call]}]
    body["messages"] += [{"role": "tool", "tool_call_id": "c", "content": "bad JSON"}]
    hermes.play("Sorry.").read("chat", body)
    assert "My own thought." in hermes.prompts[0]


def test_n_choices_have_their_own_indices_and_seeds(hermes):
    hermes.play("Yes.", hermes_call(), "Maybe so.")
    with hermes.openai.chat.completions.stream(**request_for("chat", tools=(), n=3, seed=7)) as stream:
        streamed = stream.get_final_completion()
    whole = hermes.openai.chat.completions.create(**request_for("chat", n=3, seed=7))
    for completion in (streamed, whole):
        assert [(choice.index, choice.message.content, choice.finish_reason) for choice in completion.choices] == [
            (0, "Yes.", "stop"),
            (1, None, "tool_calls"),
            (2, "Maybe so.", "stop"),
        ]
    assert [request.sampling.seed for request in hermes.engine.requests[:3]] == [7, 8, 9]
    assert whole.usage.prompt_tokens == len(hermes.engine.requests[-1].prompt_ids)
    assert whole.usage.completion_tokens == len(hermes.model.encode("Yes." + hermes_call() + "Maybe so.")) + 3


@pytest.mark.parametrize("batch_size", [1, 4, "all"])
def test_logprobs_cover_the_visible_text_and_nothing_else(harmony, batch_size):
    harmony.play(harmony_thought("A secret.") + harmony_answer("Hi 🦜 there."), batch_size=batch_size)
    body = request_for("chat", logprobs=True, top_logprobs=1)
    whole = assert_valid("chat", harmony.post("chat", body)).choices[0].logprobs.content
    chunks = assert_valid("chat", harmony.post("chat", body | {"stream": True}))
    assert [
        token for chunk in chunks if chunk.choices[0].logprobs for token in chunk.choices[0].logprobs.content
    ] == whole
    assert b"".join(bytes(token.bytes) for token in whole).decode() == "Hi 🦜 there."
    assert all(len(token.top_logprobs) == 1 for token in whole)


def test_a_final_message_can_be_continued(hermes):
    body = request_for("chat", continue_final_message=True)
    body["messages"].append({"role": "assistant", "content": "It is"})
    assert hermes.play(" sunny.").read("chat", body).text == " sunny."
    assert hermes.prompts[0].endswith("It is")


@pytest.mark.parametrize(
    "option",
    [{"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}, {"enable_thinking": False}],
)
def test_thinking_can_be_switched_off(qwen_xml, option):
    assert qwen_xml.play("Hi.").read("chat", request_for("chat", **option)).text == "Hi."
    assert qwen_xml.prompts[0].endswith("</think>\n\n")


def test_both_sdks_can_list_the_model(hermes):
    assert [model.id for model in hermes.openai.models.list()] == [hermes.model.name]
    assert [model.id for model in hermes.anthropic.models.list()] == [hermes.model.name]
    assert hermes.openai.models.retrieve("any/name").id == "any/name"
