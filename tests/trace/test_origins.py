"""What the page says that each token became."""

from collections import defaultdict

import pytest

from descant.formats import FORMATS, get_format, write_turn
from descant.parse import Parser
from descant.trace.page.data import page_data
from descant.trace.page.origins import origins
from descant.trace.replay_file import replay_file
from tests.support.server import request_for
from tests.trace.recording import CALL


def by_role(texts, found):
    roles = defaultdict(str)
    for text, origin in zip(texts, found, strict=True):
        roles[origin[0]] += text
    return roles


def roles_in(studio, **fields):
    _, path = studio.record("chat", request_for("chat", **fields))
    [choice] = page_data(replay_file(path))["choices"]
    return by_role(choice["texts"], choice["origins"])


@pytest.mark.parametrize("size", [1, 5, "all"])
def test_each_part_of_a_turn(studio, size):
    roles = roles_in(studio.play(f"<think>\nSo 🦜 <\n</think>\n\nt\n{CALL}", batch_size=size))
    assert roles.pop("markup").startswith('<think>\n\n</think>\n\n\n<tool_call>\n{"name": "", "arguments": }\n</tool_')
    assert roles == {"reasoning": "So 🦜 <", "text": "t", "name": "get_weather", "arguments": '{"city": "Oslo"}'}


def test_arguments_that_come_before_their_name(studio):
    roles = roles_in(studio.play('<tool_call>{"arguments": {"city": "Oslo"}, "name": "get_weather"}</tool_call>'))
    assert (roles["name"], roles["arguments"]) == ("get_weather", '{"city": "Oslo"}')


def test_a_draft_that_was_held_is_reasoning(studio):
    roles = roles_in(studio.play(f"<think>\nMaybe {CALL} or not.\n</think>\n\nNo."))
    assert (roles["reasoning"], roles["text"]) == (f"Maybe {CALL} or not.", "No.")


def test_tokens_after_an_interruption(studio):
    roles = roles_in(studio.play("one, two, six", batch_size=10), stop=[","])
    assert roles == {"text": "one,", "unread": " two, "}


@pytest.mark.parametrize("name", [str(format) for format in FORMATS])
def test_every_format(name):
    format = get_format(name)
    arguments = {"K": 'X "Y"\nZ', "L": [77, "Q"]}
    schema = {"type": "object", "properties": {"K": {"type": "string"}, "L": {"type": "array"}}}
    output = write_turn(format, reasoning="a think", text="a tool", calls=[("f", arguments)])
    parser = Parser(format, [{"name": "f", "parameters": schema}])
    texts = list(output)
    released = [*map(parser.feed, texts), parser.finish()]
    roles = by_role(texts, origins(texts, [False] * len(texts), released))
    assert (roles["reasoning"], roles["text"], roles["name"]) == ("a think", "a tool", "f"), output
    assert "".join(filter(str.isalnum, roles["arguments"].replace("\\n", ""))) == "KXYZL77Q"
