"""A large grammar is made in a helper process, and is the same there."""

import json

import pytest

from descant.core import apart as helpers
from descant.core.conversation import Tool
from descant.errors import RequestError
from descant.formats import get_format
from descant.grammar import plan, planner, rules, validation
from descant.runner.loose_schemas import as_meant
from tests.grammar.judges import request, toy_table
from tests.grammar.tools import PING, WEATHER, required, taking
from tests.support.memory import peak_bytes

HERMES = get_format("hermes")


def planned(*tools, dialect="structural_tag"):
    return plan(request(tools), HERMES, "turn", toy_table(HERMES, "special"), dialect)


def fields(count):
    return {f"key_{n}": {"type": "string"} for n in range(count)}


@pytest.fixture
def sent_apart(monkeypatch):
    """The grammars that went to a helper. None comes from the cache."""
    sent = []

    def watched(function, *arguments):
        sent.append(arguments)
        return validation.apart_with_checks(function, *arguments)

    monkeypatch.setattr(planner, "apart_with_checks", watched)
    monkeypatch.setattr(planner, "_plan", planner._plan.__wrapped__)
    return sent


@pytest.mark.parametrize("dialect", ["lark", "gbnf", "structural_tag", None])
def test_a_helper_makes_the_same_plan(monkeypatch, sent_apart, dialect):
    in_place = planned(WEATHER, PING, dialect=dialect)
    assert not sent_apart
    monkeypatch.setattr(planner, "_MOST_NODES_IN_PLACE", 10)
    assert planned(WEATHER, PING, dialect=dialect) == in_place
    assert len(sent_apart) == 1


def test_a_long_schema_takes_little_of_the_workers_memory():
    tool = Tool("f", parameters=required(**fields(1500)), strict=True)
    planned(PING)
    made, peak = peak_bytes(lambda: planned(tool))
    assert "key_1499" in made.constraint.source
    assert peak < 15 * len(json.dumps(tool.parameters))


def test_a_short_schema_with_a_large_grammar_goes_to_a_helper(sent_apart):
    union = {"required": list(fields(100)), "anyOf": [{"required": [f"option_{n}"]} for n in range(15)]}
    assert "option_14" in planned(taking(union)).constraint.source
    assert len(sent_apart) == 1


def test_a_helper_names_the_field_that_it_refuses(sent_apart):
    with pytest.raises(RequestError, match=r"^tools\[1\]\.parameters: no arguments") as refusal:
        planned(PING, taking({"enum": ["b"], "pattern": "^a"}))
    assert refusal.value.param == "tools[1].parameters"
    assert sent_apart


def test_a_grammar_that_takes_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(helpers, "CPU_SECONDS", 0.2)
    union = {"required": list(fields(400)), "anyOf": [{"required": [f"option_{n}"]} for n in range(60)]}
    with pytest.raises(RequestError, match=r"^tools: no grammar can be built: it takes more than 0\.2 seconds"):
        planned(taking(union))


def test_a_rule_is_not_read_again_for_each_required_key(monkeypatch, sent_apart):
    looks = []
    can_end = rules._can_end
    monkeypatch.setattr(rules, "_can_end", lambda node, ending: looks.append(node) or can_end(node, ending))
    planned(Tool("f", parameters=required(**{f"key_{n}": {"const": n} for n in range(200)}), strict=True))
    assert not sent_apart
    assert len(looks) < 200 * 50


def test_only_what_is_nullable_is_copied():
    schema = {"properties": {"a": required(**fields(3)), "b": {"enum": [1], "nullable": True}}}
    meant = as_meant(schema)["properties"]
    assert meant["a"] is schema["properties"]["a"]
    assert (meant["b"]["enum"], schema["properties"]["b"]["enum"]) == ([1, None], [1])
