"""The checkpoint's own description of its output, as a last resort."""

import json

import pytest

from descant import FormatError, Model, collect
from descant.detect import examine_template
from tests.detect.checks import assert_usable
from tests.detect.invented import KEY, NAME, RAW, each, invent
from tests.support import templates
from tests.support.cases import parse
from tests.support.vocabularies import model_folder

UNREADABLE = invent(f"<use>{NAME}\n" + each(f"{KEY}: {RAW}\n") + "</use>")
TOOLS = [{"name": "wx", "parameters": {"type": "object", "properties": {"days": {"type": "integer"}}}}]
CALLS = {
    '<use>{"name": "wx", "arguments": {"days": 2}}</use>': {"open": "<use>", "close": "</use>", "content": "json"},
    '<uses><use>wx\n{"days": 2}</use></uses>': {
        "open_pattern": r"(?:<uses>)?<use>(?P<name>[^\n]+)\n",
        "close_pattern": r"</use>\s*(?:</uses>)?",
        "content": "json",
    },
    "<use>\n<do=wx>\n<with=days>\n2\n</with>\n</do>\n</use>": {
        "open_pattern": r"<use>\s*<do=(?P<name>\w+)>",
        "close": "</use>",
        "content": "xml-inline",
        "content_args": {"tag_pattern": r"<with=(?P<key>\w+)>\s*(?P<value>.*?)\s*</with>"},
    },
    "<use>wx{days:2}</use>": {
        "open_pattern": r"<use>(?P<name>\w+)",
        "close": "</use>",
        "content": "json",
        "content_args": {"string_delims": [["<q>", "<q>"]], "unquoted_keys": True},
    },
    "<run>[wx(days=2)]</run>": {"open": "<run>", "close": "</run>", "content": "python-call-list"},
}
OBJECT_OUTPUT, OBJECT_FIELD = next(iter(CALLS.items()))


def described(tool_calls):
    thinking = {"open_pattern": r"(?=[\s\S]*?</idea>)", "close_pattern": r"</idea>\s*"}
    return {"fields": {"thinking": thinking, "tool_calls": tool_calls, "content": {"close_pattern": r"<\|over\|>|$"}}}


@pytest.mark.parametrize(("output", "field"), CALLS.items(), ids=range(len(CALLS)))
def test_it_is_used_where_nothing_can_be_learned(output, field):
    found = examine_template(UNREADABLE, response_template=described(field))
    assert found.source == "response_template"
    assert "Learning a format failed" in found.note
    reply = collect(parse(found.format, f"<idea>Hm.</idea>Wait.{output}<|over|>", TOOLS))
    assert (reply.reasoning, reply.content) == ("Hm.", "Wait.")
    assert [(call.name, json.loads(call.arguments)) for call in reply.tool_calls] == [("wx", {"days": 2})]
    assert_usable(found.format)


def test_the_chat_template_comes_first():
    assert examine_template(templates.HERMES, response_template=described(OBJECT_FIELD)).format.name == "hermes"


@pytest.mark.parametrize("source", [templates.CHATML, UNREADABLE], ids=["no calls", "unreadable calls"])
def test_a_model_is_loaded_with_it(tmp_path, source):
    model = Model.load(model_folder(tmp_path, source, response_template=described(OBJECT_FIELD)))
    assert [call.name for call in collect(parse(model.format, OBJECT_OUTPUT)).tool_calls] == ["wx"]


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ([], "Expected `object`"),
        ({"fields": {}}, "no tool_calls field"),
        ({"fields": {}, "version": 2}, "only version 1"),
        (described({"open": "<use>", "content": "yaml"}), "'yaml' is not supported"),
        (described({"open_pattern": r"<use\d>", "content": "json"}), "stands for no fixed text"),
    ],
)
def test_a_useless_one_is_reported(declared, cause):
    with pytest.raises(FormatError, match=f"response_template is of no use: .*{cause}"):
        examine_template(UNREADABLE, response_template=declared)
