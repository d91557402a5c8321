import json

import pytest

from tests.support.command import descant
from tests.support.turns import xml_call

PARAMETERS = {"type": "object", "properties": {"zip": {"type": "string"}, "days": {"type": "integer"}}}
TOOL = {"name": "get_weather", "parameters": PARAMETERS}
OUTPUT = "Hm.\n</think>\n\nOne moment.\n\n" + xml_call(zip="10115", days=3)


@pytest.mark.parametrize(
    "tools", [[{"type": "function", "function": TOOL}], [{"type": "function"} | TOOL], {"tools": [TOOL]}, TOOL]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_prints_the_assistant_message(tmp_path, tools, encoding):
    (tmp_path / "tools.json").write_text(json.dumps(tools, indent=1), encoding, newline="\r\n")
    (tmp_path / "output.txt").write_text(OUTPUT, encoding)
    options = ["--format", "qwen3_xml", "--tools", tmp_path / "tools.json", "--starts-in-reasoning"]
    message = json.loads(descant("parse", *options, tmp_path / "output.txt").out)
    (call,) = message.pop("tool_calls")
    assert message == {"role": "assistant", "content": "One moment.", "reasoning": "Hm."}
    assert (call["status"], json.loads(call["function"]["arguments"])) == ("ok", {"zip": "10115", "days": 3})


def test_it_reads_standard_input_and_can_print_events():
    result = descant("parse", "--format", "hermes", "--events", "--finish", "length", stdin="Hello")
    assert [json.loads(line)["type"] for line in result.out.splitlines()] == [
        "TextStart",
        "TextDelta",
        "TextEnd",
        "Finish",
    ]
    assert '"reason":"length"' in result.out


@pytest.mark.parametrize(
    ("tools", "cause"),
    [("[{", "line 1, column 3: not valid JSON"), ("7", "expected a list of tools"), ("[{}]", "tools[0].name")],
)
def test_a_bad_tools_file_is_named_with_its_fault(tmp_path, tools, cause):
    (path := tmp_path / "tools.json").write_text(tools)
    result = descant("parse", "--format", "hermes", "--tools", path)
    assert result.status == 1
    assert str(path) in result.err
    assert cause in result.err


def test_a_request_may_hold_custom_and_hosted_tools(tmp_path, caplog):
    (path := tmp_path / "request.json").write_text(
        '{"tools": [{"type": "custom", "name": "sh"}, {"type": "web_search"}]}'
    )
    result = descant("parse", "--format", "qwen3_xml", "--tools", path, stdin=xml_call("sh", input=42))
    assert json.loads(result.out)["tool_calls"][0]["function"] == {"name": "sh", "arguments": '{"input": "42"}'}
    assert "skipped tools of types that Descant cannot run: 'web_search'" in caplog.text


def test_a_request_may_hold_no_tools(tmp_path):
    (path := tmp_path / "request.json").write_text('{"messages": [], "tools": null}')
    assert json.loads(descant("parse", "--format", "hermes", "--tools", path, stdin="Hi").out)["content"] == "Hi"


@pytest.mark.parametrize("value", ["Oslo", "two\nlines", "its own\r\nline end"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_output_that_was_saved_with_crlf_reads_as_it_was_written(tmp_path, value, line_end):
    (path := tmp_path / "output.txt").write_text(xml_call(city=value), newline=line_end)
    result = descant("parse", "--format", "qwen3_xml", path)
    assert json.loads(json.loads(result.out)["tool_calls"][0]["function"]["arguments"]) == {"city": value}
    assert ("CRLF" in result.err) == (line_end == "\r\n")
