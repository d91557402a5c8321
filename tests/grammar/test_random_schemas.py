"""Random schemas made of the keywords that grammars enforce. Each is refused, or else every walk fits it."""

import os
import random

import pytest

from descant.errors import RequestError
from descant.grammar import Validator
from tests.grammar.judges import request
from tests.grammar.tools import taking

SCHEMAS = 60 if "DESCANT_SWEEP" in os.environ else 8
KEYS = ["a", "ab", "b-c", "é", "two words", "name"]
CONSTANTS = ["", "x", " x\n", "it's", 'a"\\', "🦜", 0, -3, 2.5, True, None, [], [1, "x"], {"a": None}]


def random_schema(chooser, depth):
    def inner():
        return random_schema(chooser, depth - 1)

    def some(values):
        return chooser.sample(values, chooser.randint(1, 3))

    def between(low, high, values):
        return {keyword: chooser.choice(values) for keyword in (low, high) if chooser.random() < 0.5}

    def an_object():
        properties = {key: inner() for key in some(KEYS)}
        others = chooser.choice([False, inner()])
        return {"type": "object", "properties": properties, "required": some(KEYS)[1:], "additionalProperties": others}

    scalars = [
        lambda: {"type": some(["string", "integer", "number", "boolean", "null"])},
        lambda: {"type": "integer", **between("exclusiveMinimum", "maximum", [-101, -1, 0, 9.5, 1000])},
        lambda: {"type": "number", **between("minimum", "exclusiveMaximum", [-2.75, 0, 0.01, 1, 99])},
        lambda: {"type": "string", "pattern": chooser.choice([r"^\d+$", r"^(a|'|\\)?é{2}$", "^$", r"^[^\s\S]$"])},
        lambda: {"enum": some(CONSTANTS)},
    ]
    containers = [
        an_object,
        lambda: {"type": "array", "items": inner(), **between("minItems", "maxItems", [0, 1, 2])},
        lambda: {"type": "array", "prefixItems": [inner(), inner()], "items": False},
        lambda: {chooser.choice(["anyOf", "allOf"]): [inner(), inner()]},
    ]
    return chooser.choice(containers + scalars[:1] if depth else scalars)()


@pytest.mark.parametrize("format", ["hermes", "qwen3_xml", "deepseek_dsml", "pythonic", "gemma4"])
def test_walks_fit_random_schemas(engine, format):
    chooser, walked, failures = random.Random(format), 0, []
    for _ in range(SCHEMAS):
        tool = taking(random_schema(chooser, chooser.randint(0, 2)))
        try:
            walks = engine(format).walks(request([tool], "required", parallel=False), 2, chooser, "answer")
        except RequestError as error:
            assert "no arguments" in str(error)
            continue
        walked += 1
        problem = Validator(tool.parameters, "tools").problem
        failures += [(tool.parameters, text) for reply, text in walks if problem(reply.tool_calls[0].arguments)]
    assert failures == []
    assert walked > SCHEMAS / 2
