"""Compaction and context edits, through the official SDKs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from descant.testing import ReplayEngine
from tests.support.server import WEATHER, request_for, site_of
from tests.support.turns import OSLO

SUMMARY = "They talked of herring."
FUNCTION = {"type": "function"} | WEATHER
TALK = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": "An old question."},
    {"role": "assistant", "content": "An old answer."},
    {"role": "user", "content": "A new question."},
]
CALL = {"type": "function_call", "call_id": "call_1", "name": "get_weather", "arguments": OSLO}
RESULT = {"type": "function_call_output", "call_id": "call_1", "output": "Sleet."}


@pytest.fixture(scope="module")
def site():
    with site_of("hermes", context_length=2000) as site:
        yield site


def prompt_for(site, items, **fields):
    site.play("So.").openai.responses.create(model="m", input=items, **fields)
    return site.prompts[0]


def test_instructions_tools_and_an_open_call_survive(site):
    loaded = {"type": "additional_tools", "role": "developer", "tools": [FUNCTION | {"name": "late_tool"}]}
    found = {"type": "tool_search_output", "call_id": "call_0", "tools": [FUNCTION | {"name": "found_tool"}]}
    search = {"type": "tool_search_call", "call_id": "call_0", "arguments": {}}
    compacted = site.play(SUMMARY).openai.responses.compact(model="m", input=[*TALK, loaded, search, found, CALL])
    assert "An old answer." in site.prompts[0]
    assert [item.type for item in compacted.output] == ["message", "additional_tools", "compaction"]
    assert compacted.usage.input_tokens == len(site.engine.requests[0].prompt_ids)
    assert "herring" not in compacted.to_json()

    prompt = prompt_for(site, [*compacted.to_dict()["output"], RESULT], tools=[FUNCTION])
    assert all(text in prompt for text in ("Be brief.", "late_tool", "found_tool", "A new question."))
    assert prompt.index(SUMMARY) < prompt.index("Oslo") < prompt.index("Sleet.")
    assert "An old answer." not in prompt


def test_codexs_trigger_gives_one_item_and_the_messages_that_it_keeps_are_read(site):
    body = {"model": "m", "input": [*TALK, {"type": "compaction_trigger"}], "stream": True}
    events = site.play(SUMMARY).post("responses", body).events
    [item] = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert (events[-1]["type"], events[-1]["response"]["output"]) == ("response.completed", [item])
    assert "Kept." in prompt_for(site, [{"role": "user", "content": "Kept."}, item])
    assert "An old answer." not in prompt_for(site, [*TALK, item])


def test_past_the_threshold_the_reply_goes_on_from_the_summary(site):
    def asked(threshold):
        managed = [{"type": "compaction", "compact_threshold": threshold}]
        return site.play(SUMMARY, "So.").openai.responses.create(model="m", input=TALK, context_management=managed)

    assert [item.type for item in asked(1000).output] == ["message"]
    response = asked(10)
    assert ([item.type for item in response.output], response.output_text) == (["compaction", "message"], "So.")
    assert response.usage.input_tokens == len(site.engine.requests[1].prompt_ids)
    shortened = site.prompts[1]
    assert "An old answer." not in shortened
    assert prompt_for(site, [*TALK, *response.to_dict()["output"], TALK[1]]).startswith(shortened + "So.")


def test_all_of_a_conversation_that_overfills_the_context_is_read(site):
    facts = [f"fact-{number}." for number in range(1500)]
    managed = [{"type": "compaction", "compact_threshold": 200_000}]
    response = site.play(SUMMARY).openai.responses.create(model="m", input=" ".join(facts), context_management=managed)
    assert response.output[0].type == "compaction"
    pieces = [prompt.split("conversation:\n\n")[1].split("\n\n---")[0] for prompt in site.prompts[:-1]]
    assert "".join(pieces) == "[user] " + " ".join(facts)
    assert all(SUMMARY in prompt for prompt in site.prompts[1:])


def test_a_history_is_never_lost_in_silence(site):
    with pytest.raises(openai.InternalServerError, match="wrote no summary"):
        site.play("").openai.responses.compact(model="m", input=TALK)
    with pytest.raises(openai.BadRequestError, match="damaged"):
        prompt_for(site, [{"type": "compaction", "encrypted_content": "gAAAAA"}])
    with pytest.raises(openai.BadRequestError, match="prompt is too long"):
        site.openai.responses.compact(model="m", input="word " * 17000)


@pytest.mark.parametrize(
    ("fields", "stop_reason"),
    [
        ({"compaction": {"type": "summarize"}}, "compaction"),
        ({"pause_after_compaction": True}, "compaction"),
        ({"pause_after_compaction": False}, "end_turn"),
    ],
)
def test_messages_compacts_too(site, fields, stop_reason):
    if "compaction" not in fields:
        edit = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 10}} | fields
        fields = {"context_management": {"edits": [edit]}}
    asking = {"model": "m", "max_tokens": 100, "system": "Be brief."}
    with site.play(SUMMARY, "So.").anthropic.beta.messages.stream(messages=TALK[1:], **asking, **fields) as stream:
        reply = stream.get_final_message()
    assert (reply.stop_reason, reply.content[0].content[: len(SUMMARY)]) == (stop_reason, SUMMARY)

    later = [*TALK[1:], {"role": "assistant", "content": reply.content}, {"role": "user", "content": "And?"}]
    site.play("So.").anthropic.beta.messages.create(messages=later, **asking)
    assert [text in site.prompts[0] for text in ("Be brief.", SUMMARY, "And?", "An old answer.")] == [
        True,
        True,
        True,
        False,
    ]


def tool_loop():
    messages = [{"role": "user", "content": "Weather?"}]
    for number in range(4):
        use = {"type": "tool_use", "id": f"t{number}", "name": "get_weather", "input": {"city": f"city-{number}"}}
        result = {"type": "tool_result", "tool_use_id": f"t{number}", "content": f"result-{number} " * 20}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    return messages


@pytest.mark.parametrize(
    ("options", "results", "cities"),
    [
        ({}, "23", "0123"),
        ({"clear_tool_inputs": True}, "23", "23"),
        ({"exclude_tools": ["get_weather"]}, "0123", "0123"),
        ({"clear_at_least": {"type": "input_tokens", "value": 999}}, "0123", "0123"),
        ({"trigger": {"type": "input_tokens", "value": 1500}}, "0123", "0123"),
    ],
)
def test_old_results_are_cleared(site, options, results, cities):
    edit = {"type": "clear_tool_uses_20250919", "trigger": {"type": "tool_uses", "value": 3}}
    edit |= {"keep": {"type": "tool_uses", "value": 2}} | options
    body = request_for("messages", messages=tool_loop(), context_management={"edits": [edit]})
    reply = site.play("So.").post("messages", body).json
    assert "".join(digit for digit in "0123" if f"result-{digit}" in site.prompts[0]) == results
    assert "".join(digit for digit in "0123" if f"city-{digit}" in site.prompts[0]) == cities
    applied = reply.get("context_management", {}).get("applied_edits", [])
    assert sum(edit["cleared_tool_uses"] for edit in applied) == 4 - len(results)
    counted = site.send("POST", "/v1/messages/count_tokens", body).json
    assert counted["input_tokens"] == reply["usage"]["input_tokens"]


def test_old_thinking_is_cleared(site):
    thought = [{"type": "thinking", "thinking": "Hm.", "signature": ""}, {"type": "text", "text": "Yes."}]
    messages = [TALK[1], {"role": "assistant", "content": thought}] * 3 + [TALK[3]]
    body = request_for(
        "messages", messages=messages, context_management={"edits": [{"type": "clear_thinking_20251015"}]}
    )
    [applied] = site.play("So.").post("messages", body).json["context_management"]["applied_edits"]
    assert applied["cleared_thinking_turns"] == 2


def test_the_users_words_survive_one_compaction_after_another(site):
    items = TALK
    for _ in range(2):
        items = site.play(SUMMARY).openai.responses.compact(model="m", input=[*items, TALK[2]]).to_dict()["output"]
    prompt = prompt_for(site, items)
    assert (prompt.count("An old question."), prompt.count("A new question.")) == (1, 1)


def test_a_summary_never_erases_what_was_added_meanwhile(tmp_path):
    with site_of("hermes", store=str(tmp_path / "store.db")) as site:
        conversation = site.openai.conversations.create(items=TALK).id

        def script(request):
            with ThreadPoolExecutor(1) as thread:  # the script runs in the server's own loop
                thread.submit(add_beside).result()
            return SUMMARY

        def add_beside():
            with site_of("hermes", store=str(tmp_path / "store.db")) as other:
                other.openai.conversations.items.create(conversation, items=[{"role": "user", "content": "A" * 9}])

        site.engine = ReplayEngine(script)
        asyncio.run(site.engine.start(site.model.tokens, site.model.encode))
        site.openai.responses.create(model="m", conversation=conversation, input=[{"type": "compaction_trigger"}])
        assert "A" * 9 in prompt_for(site, "And?", conversation=conversation)

        site.play(SUMMARY).openai.responses.create(
            model="m", conversation=conversation, input=[{"type": "compaction_trigger"}]
        )
        assert "An old answer." not in prompt_for(site, "And?", conversation=conversation)
