"""The part of the parser plug-ins that knows no engine."""

import random
from types import SimpleNamespace

import pytest

from descant import Parser, collect
from descant.config import ModelOptions
from descant.core.conversation import Tool, ToolChoice
from descant.errors import RequestError, SetupError
from descant.formats import get_format, write_turn
from descant.plugins.loading import fetched, load_model
from descant.plugins.pieces import CallPiece, Pieces, Reasoning, Text, text_of
from descant.plugins.turns import grammar_for_calls, read_choice, start_after
from descant.testing import random_turn
from tests.support import templates
from tests.support.cases import cut_at_random
from tests.support.small_models import small_folder, small_model
from tests.support.turns import hermes_call

TOOLS = (Tool("get_weather", parameters={"type": "object"}),)


def pieces_of(parser, chunks, *, whole_calls=False, ending="stop"):
    view = Pieces(whole_calls=whole_calls)
    return [piece for events in (*map(parser.feed, chunks), parser.finish(ending)) for piece in view.take(events)]


@pytest.mark.parametrize("whole_calls", [False, True])
@pytest.mark.parametrize("name", ["hermes", "qwen3_xml", "harmony"])
def test_the_pieces_add_up_to_the_reply_however_it_is_cut(name, whole_calls):
    format, chance = get_format(name), random.Random(0)
    for _ in range(20):
        reasoning, text, calls, tools = random_turn(format, chance)
        output = write_turn(format, reasoning=reasoning, text=text, calls=calls)
        output = output[: chance.choice([len(output), chance.randrange(len(output))])]
        parser = Parser(format, tools)
        reply = collect(parser.feed(output) + parser.finish("length"))

        pieces = pieces_of(
            Parser(format, tools), cut_at_random(output, chance), whole_calls=whole_calls, ending="length"
        )
        assert (text_of(pieces, Reasoning), text_of(pieces, Text)) == (reply.reasoning, reply.content)
        of_calls = [piece for piece in pieces if isinstance(piece, CallPiece)]
        assert [piece.name for piece in of_calls if piece.name] == [call.name for call in reply.tool_calls]
        for index, call in enumerate(reply.tool_calls):
            its = [piece for piece in of_calls if piece.index == index]
            assert "".join(piece.arguments for piece in its) == call.arguments
            assert its[-1].cut == (call.status == "truncated")
            assert len(its) == 1 or not whole_calls


def test_texts_around_a_call_are_kept_apart():
    pieces = pieces_of(Parser("hermes", TOOLS), f"Before.{hermes_call()}After.")
    assert text_of(pieces, Text) == "Before.\nAfter."


@pytest.mark.parametrize(("thinking", "start"), [(True, "reasoning"), (False, "answer")])
def test_the_start_is_found_from_the_prompt_s_text(thinking, start):
    model = small_model(templates.QWEN_XML)
    prompt = model.render([{"role": "user", "content": "<think>" * 200}], thinking=thinking)
    assert start_after(model, prompt.text) == prompt.start == start


def test_a_continued_answer_starts_in_text():
    assert start_after(small_model(templates.QWEN_XML), "assistant\nIt is", continued=True) == "text"


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        (None, ToolChoice()),
        ("required", ToolChoice("required")),
        ({"type": "function", "function": {"name": "f"}}, ToolChoice("required", ("f",), parallel=False)),
        ({"type": "function", "name": "f"}, ToolChoice("required", ("f",), parallel=False)),
        ({"type": "allowed_tools", "mode": "auto", "tools": [{"name": "f"}]}, ToolChoice("auto", ("f",))),
    ],
)
def test_a_tool_choice_is_read_in_either_api_s_shape(choice, expected):
    assert read_choice(choice, None) == expected


def test_only_a_demand_gets_a_grammar_and_none_is_dropped():
    def grammar(mode, dialect="lark", has_own_grammar=False):
        model = small_model(templates.HERMES)
        return grammar_for_calls(model, TOOLS, ToolChoice(mode), "turn", dialect, has_own_grammar=has_own_grammar)

    assert grammar("auto") is None
    assert "get_weather" in grammar("required")
    with pytest.raises(RequestError, match="tool_choice"):
        grammar("required", has_own_grammar=True)
    with pytest.raises(RequestError, match="cannot enforce"):
        grammar("required", dialect=None)


def test_another_vocabulary_than_the_engine_s_is_refused(tmp_path):
    folder = str(small_folder(tmp_path, templates.HERMES))
    other = SimpleNamespace(encode=lambda text, add_special_tokens: [byte + 1 for byte in text.encode()])
    with pytest.raises(SetupError, match="DESCANT_TOKENIZER"):
        load_model(folder, other, ModelOptions())


def test_descant_s_variables_come_before_the_engine_s_flags(tmp_path, monkeypatch):
    monkeypatch.setenv("DESCANT_FORMAT", "qwen3_xml")
    model = load_model(str(small_folder(tmp_path, templates.HERMES)), None, ModelOptions(format="hermes"))
    assert model.format.name == "qwen3_xml"


def test_a_repository_is_read_at_the_revision_that_the_engine_fetched(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    folder = small_folder(tmp_path / "models--owner--name/snapshots" / ("a" * 40), templates.HERMES)
    assert fetched("owner/name", "a" * 40) == str(folder)
    assert fetched("owner/other") == "owner/other"
    with pytest.raises(SetupError, match="revision b"):
        fetched("owner/name", "b" * 40)
