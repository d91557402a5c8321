"""Every real template of the corpus, each on a small vocabulary in which its markers are control tokens."""

import json
import random
import re
from enum import IntEnum
from functools import cache
from typing import Literal

import pytest
from pydantic import BaseModel, create_model

from descant.core.conversation import Call, Message
from descant.core.tool_shapes import read_tools
from descant.errors import ModelError
from descant.formats import write_turn
from descant.model import Model
from descant.prompt.history.splicing import History
from tests.support.conversations import TOOLS, call, calling, conversation, result, say
from tests.support.corpus import CORPUS, corpus_files, needs_corpus, tool_schemas
from tests.support.hostile import assert_text_stays_text
from tests.support.small_models import chat_templates, small_folder, small_model

pytestmark = needs_corpus

LOOP = [
    say("system", "SYSTEM1"),
    say("developer", "DEVELOPER1"),
    say("user", "USER1"),
    calling(call("call_1", "get_weather", {"city": "VALUE1"}), content="TEXT1", reasoning="THOUGHT1"),
    result("call_1", "RESULT1"),
    calling(
        call("toolu_" + "2" * 40, "get_weather", {"city": "VALUE2"}),
        call("3", "get_time", {"zone": "VALUE3"}),
        content=None,
    ),
    result("toolu_" + "2" * 40, "RESULT2"),
    result("3", "RESULT3"),
    say("assistant", "ANSWER1", reasoning_content="THOUGHT3"),
    say("system", "SYSTEM2"),
    say("user", "USER2"),
    say("user", "USER3"),
    calling(call("call_4", "undeclared_tool", {"city": "VALUE4"}), content="TEXT4", reasoning="THOUGHT4"),
    result("call_4", "RESULT4"),
]
SAID = (
    "SYSTEM1 DEVELOPER1 USER1 TEXT1 VALUE1 RESULT1 VALUE2 VALUE3 RESULT2 RESULT3 ANSWER1 SYSTEM2 USER2 USER3 TEXT4 "
    "VALUE4 RESULT4"
)
# These write no stop token after a call, so nothing shows where its turn ends.
ENDS_NO_CALL = ("Apertus", "CohereForAI-c4ai-command-r-plus", "GigaChat3-", "deepseek-ai-DeepSeek-R1-Distill-Llama")
ENDS_NO_CALL += ("llama-cpp-rwkv",)


@pytest.fixture(scope="module", params=chat_templates(), ids=lambda path: path.stem)
def path(request):
    return request.param


@pytest.fixture
def template(path):
    return path.read_text(encoding="utf-8")


@pytest.fixture
def model(template):
    return small_model(template)


def test_a_tool_loop_loses_nothing_and_encodes_nothing_twice(model):
    prompt = model.render(LOOP, TOOLS, thinking=True)
    assert {word: prompt.text.count(word) for word in SAID.split()} == dict.fromkeys(SAID.split(), 1)
    assert all(words in prompt.text for words in ("undeclared_tool", "Tells the hour.", "A zone by name."))
    assert not any(fault in prompt.text for fault in ('\\"city', "'VALUE1'}", "\nNone", ">None"))
    assert model.tokens.decode(prompt.token_ids) == prompt.text


def test_reasoning_is_dropped_only_where_the_template_drops_it(model):
    """Given every known field at once, the template itself shows what it keeps."""
    chat_template = model.renderer.template
    if chat_template is None:
        pytest.skip("Descant writes this model's prompt without its template")
    fields = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), "THOUGHT")
    turn = calling(call("call00001", "get_time", "") | {"function": {"name": "get_time", "arguments": {"zone": "UTC"}}})
    messages = [say("user", "Hi"), turn | fields, result("call00001", "Noon")]
    variables = {"messages": messages, "tools": TOOLS, "enable_thinking": True, "bos_token": "", "eos_token": ""}
    try:
        kept = "THOUGHT" in chat_template._program.run(variables | {"add_generation_prompt": True})
    except ValueError:
        kept = False
    assert ("THOUGHT" in model.render(messages, TOOLS, thinking=True).text) >= kept


@pytest.mark.parametrize("arguments", ["", "null", '{"city": "CUT', "[CUT]", '["CUT"]', '"{\\"city\\": \\"CUT\\"}"'])
def test_bad_arguments_render(model, arguments):
    text = model.render([say("user", "Hi"), calling(call("", "get_time", arguments)), result("", "Failed")], TOOLS).text
    assert ("CUT" in text) == ("CUT" in arguments)
    assert "Failed" in text


def test_messages_in_any_order_lose_nothing(model):
    generator = random.Random(0)
    for _ in range(12):
        messages, words = [], (f"WORD{number}X" for number in range(100))
        for role in generator.choices(["system", "developer", "user", "assistant", "calls", "tool"], k=5):
            calls = [call(generator.choice("ab"), "get_time", {"zone": next(words)}) for _ in "12"[: len(messages) % 3]]
            if role == "calls":
                messages.append(calling(*calls, content=generator.choice(["", next(words)])))
            else:
                messages.append(say(role, next(words), tool_call_id="a", name="get_time" * (role == "tool")))
        text, sent = model.render(messages, TOOLS).text, json.dumps(messages)
        assert [word for number in range(100) if (word := f"WORD{number}X") in sent and word not in text] == [], sent


@cache
def real_tools():
    """Each distinct schema that a real client sent, as a tool with a name of its own."""

    schemas = {
        json.dumps(schema)
        for path in corpus_files("requests/*")
        for schema in tool_schemas(json.loads(path.read_bytes()))
    }
    return read_tools({"name": f"tool_{n}_", "parameters": json.loads(text)} for n, text in enumerate(sorted(schemas)))


def test_every_schema_of_real_clients_is_declared(model):
    text = model.renderer.write(conversation([say("user", "Hi")], real_tools()))
    assert len(real_tools()) > 20
    for tool in real_tools():
        assert all(word in text for word in (tool.name, *tool.parameters.get("properties", ())))


class Hull(BaseModel):
    keel_depth: float
    rig: Literal["gaff_rig", "lug_rig"] | None = None


class Channel(IntEnum):
    harbour = 7012
    distress = 7016


class Raft(BaseModel):
    barrel_count: int
    towed_by: "Raft | None" = None


class Booking(BaseModel):
    boat: Hull
    spare_boats: list[Hull] | None = None
    tender: Hull | Raft | None = None
    berth_side: Literal["larboard", "starboard"] | None = None
    by_name: dict[str, Hull]
    pair: tuple[Hull, Channel]


@pytest.mark.parametrize("fields", [*([name] for name in Booking.model_fields), Booking.model_fields], ids="+".join)
def test_every_field_of_a_pydantic_model_reaches_the_prompt(model, fields):
    annotations = {name: Booking.model_fields[name].annotation for name in fields}
    schema = create_model("Arguments", **annotations).model_json_schema()
    words = [*fields, *re.findall(r"keel_depth|\w+_rig|barrel_count|towed_by|\w+board|701\d", json.dumps(schema))]
    text = model.render([say("user", "Hi")], [{"name": "book", "description": "Book.", "parameters": schema}]).text
    assert [word for word in words if word not in text] == []


def test_the_type_of_an_optional_value_reaches_the_prompt(model):
    def prompt_for(annotation):
        schema = create_model("Arguments", depth=annotation).model_json_schema()
        return model.render([say("user", "Hi")], [{"name": "f", "description": "F.", "parameters": schema}]).text

    prompts = {re.sub(r"\d", "", prompt_for(annotation)) for annotation in (int | None, str | None, int | bool)}
    assert len(prompts) == 3


@pytest.mark.parametrize("role", ["system", "developer"])
def test_a_reminder_after_a_result_leaves_the_loop_before_it_as_it_was(model, role):
    turn = calling(call("call00001", "get_time", {"zone": "UTC"}), reasoning="THOUGHT1")
    loop = [say("user", "Hi"), turn, result("call00001", "RESULT1")]
    before = model.render(loop, TOOLS, thinking=True).text.partition("RESULT1")[0]
    after = model.render([*loop, say(role, "REMINDER1")], TOOLS, thinking=True).text
    assert after.startswith(before)
    assert "REMINDER1" in after.partition("RESULT1")[2]


def test_documents_reach_the_prompt_whole(model):
    documents = ({"title": "TITLE1", "text": "TEXT1"}, {"text": "TEXT2", "year": "YEAR2"})
    text = model.renderer.write(conversation([say("user", "Hi")], documents=documents))
    assert [text.count(word) for word in ("TITLE1", "TEXT1", "TEXT2", "YEAR2")] == [1, 1, 1, 1]


def test_a_history_cut_at_its_start_renders_at_any_effort(model):
    for effort in ("none", "medium", "xhigh"):
        assert (
            "RESULT1"
            in model.render([say("system", "Hi"), result("a", "RESULT1") | {"name": "f"}], reasoning_effort=effort).text
        )


def test_an_answer_is_continued(model):
    prompt = model.render([say("user", "Hi"), say("assistant", "Well, I")], continue_final_message=True)
    assert (prompt.text.endswith("Well, I"), prompt.start) == (True, "text")


@pytest.mark.parametrize("style", ["byte_level", "sentencepiece"])
def test_no_client_text_becomes_a_control_token(model, template, style):
    assert_text_stays_text(model if style == "byte_level" else small_model(template, style, model.format), rounds=4)


@pytest.mark.parametrize("mode", ["auto", "exact"])
def test_a_spliced_prompt_holds_the_turn_and_then_what_followed_it(model, path, mode):
    history, before = History(model.renderer, mode), conversation([say("user", "USER1")], TOOLS)
    prompt = history.render(before)
    written = write_turn(model.format, calls=[("get_time", {"zone": "VALUE1"})])
    output = [*model.encode(written), min(model.tokens.stop_ids)]
    turn = Message("assistant", calls=(Call("call00000", "get_time", '{"zone": "VALUE1"}'),))
    history.remember(before, prompt, output, turn)
    after = conversation([*before.messages, turn, result("call00000", "RESULT1")], TOOLS)
    spliced, whole = history.render(after), model.renderer.render(after)
    if history.counts["hit"]:
        known = prompt.token_ids + output[:-1]
        rest = spliced.token_ids[len(known) :]
        assert spliced.token_ids == known + whole.token_ids[-len(rest) :]
    else:
        assert (history.counts["history_rewritten"], spliced) == (1, whole)
        assert path.stem.startswith(ENDS_NO_CALL)
    assert [spliced.text.count(word) for word in ("USER1", "VALUE1", "RESULT1")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("name", "as_written", "own", "cited"),
    [
        ("Mistral-Small-3.2-24B-Instruct-2506", "call00000", "aB3dE6gH9", "[TOOL_RESULTS]aB3dE6gH9"),
        ("moonshotai-Kimi-K2", "get_time:0", "get_time:7", "## Return of functions.get_time:7"),
        ("Kimi-K2-Instruct", "get_time:0", "get_time:0", "## Return of functions.get_time:0"),
        ("Kimi-K2-Instruct", "get_time:0", "get_time:7", None),  # this template counts for itself
    ],
)
def test_after_a_splice_results_cite_the_id_that_the_model_wrote(name, as_written, own, cited):
    model = small_model((CORPUS / f"templates/{name}.jinja").read_text(encoding="utf-8"))
    history, before = History(model.renderer), conversation([say("user", "When?")], TOOLS)
    written = write_turn(model.format, calls=[("get_time", {})]).replace(as_written, own)
    turn = Message("assistant", calls=(Call("call_of_the_client", "get_time", "{}"),))
    history.remember(before, history.render(before), [*model.encode(written), min(model.tokens.stop_ids)], turn)
    spliced = history.render(conversation([*before.messages, turn, result("call_of_the_client", "Noon")], TOOLS))
    assert history.counts["hit" if cited else "history_rewritten"] == 1
    assert cited in spliced.text.partition(written)[2] if cited else own not in spliced.text


def test_the_end_of_a_users_message_is_not_taken_for_the_end_of_reasoning():
    model = small_model((CORPUS / "templates/thinkingmachines-Inkling-2-Small.jinja").read_text(encoding="utf-8"))
    assert model.render([say("user", "Hi")]).start == "turn"


def test_a_template_that_is_not_for_chat_is_refused(tmp_path):
    source = (CORPUS / "templates/google-translategemma-4b-it.jinja").read_text(encoding="utf-8")
    with pytest.raises(ModelError, match="an ordinary conversation does not render"):
        Model.load(small_folder(tmp_path, source, controls=["<s>", "</s>"]), format="hermes")
