import json
import random

import pytest

from descant.core.conversation import Tool
from descant.core.tool_shapes import read_tools
from descant.prompt.harmony.typescript import write_namespace
from tests.support.corpus import corpus_files, needs_corpus, tool_schemas

STRING = {"type": "string"}
POINT = {"type": "object", "properties": {"x": {"type": "number"}}, "required": ["x"]}
POINT_TYPE = "{\n    x: number,\n    }"


def declare(parameters):
    return write_namespace("functions", [Tool("f", "", parameters)])


def holding(member, **rest):
    return {"type": "object", "properties": {"a": member}, "required": ["a"], **rest}


@pytest.mark.parametrize(
    ("member", "written"),
    [
        ({"$ref": "#/$defs/Point"}, POINT_TYPE),
        ({"type": "array", "items": {"$ref": "#/$defs/Point"}}, f"{POINT_TYPE}[]"),
        ({"anyOf": [{"$ref": "#/$defs/Point"}, {"type": "null"}]}, f"{POINT_TYPE} | null"),
        ({"allOf": [{"$ref": "#/$defs/Point"}, holding(STRING)]}, "{\n    x: number,\n    a: string,\n    }"),
        ({"type": "array", "items": {"anyOf": [STRING, {"type": "integer"}]}}, "(string | number)[]"),
        (POINT | {"type": ["object", "null"]}, f"{POINT_TYPE} | null"),
        ({"type": ["string", "null"], "enum": ["b", None]}, '"b" | null'),
        ({"properties": POINT["properties"], "required": ["x"]}, POINT_TYPE),
        (POINT | {"oneOf": [holding(STRING), {"required": ["x"]}]}, "{\n    x: number,\n    a?: string,\n    }"),
        ({"type": "object", "anyOf": [POINT, holding(STRING)]}, POINT_TYPE + " | {\n    a: string,\n    }"),
        ({"const": "b"}, '"b"'),
        ({"enum": [1, "b", None]}, '1 | "b" | null'),
        ({"$ref": "#"}, "any"),
        ({"$ref": "#/$defs/Missing"}, "any"),
        ({"$ref": "other.json"}, "any"),
        (True, "any"),
    ],
)
def test_types_that_the_reference_library_loses(member, written):
    assert f"(_: {{\na: {written},\n}}) => any;" in declare(holding(member, **{"$defs": {"Point": POINT}}))


def test_a_reference_is_written_as_its_target_would_be():
    target = POINT | {"description": "A point", "title": "Point"}
    assert declare(holding({"$ref": "#/definitions/P"}, definitions={"P": target})) == declare(holding(target))


def test_a_tool_without_parameters_takes_none():
    tools = read_tools([{"type": "function", "function": {"name": "now"}}])
    assert "type now = () => any;" in write_namespace("functions", tools)


def test_references_cannot_make_a_schema_explode():
    step = [{"type": "object", "properties": {k: {"$ref": f"#/$defs/{i + 1}"} for k in "ab"}} for i in range(40)]
    schema = {"$ref": "#/$defs/0", "$defs": {str(i): node for i, node in enumerate(step)}}
    assert len(declare(schema)) < 100 * len(json.dumps(schema))


def test_deep_nesting_ends_in_any():
    schema = STRING
    for _ in range(5000):
        schema = holding(schema)
    assert "a: any," in declare(schema)


def test_no_value_raises():
    generator = random.Random(0)
    keywords = (
        "type properties items required enum const default description title examples nullable $ref oneOf anyOf allOf"
    )
    leaves = ["object", "array", "string", "#", "#/properties", "\ud800", None, True, 1.5, 10**30, [], {}]

    def value(depth):
        if depth == 0 or generator.random() < 0.3:
            return generator.choice(leaves)
        if generator.random() < 0.3:
            return [value(depth - 1) for _ in range(2)]
        return {key: value(depth - 1) for key in generator.sample(keywords.split(), 4)}

    for _ in range(1000):
        assert "type f = (_: {\n" in declare(holding(value(4)))


@needs_corpus
def test_every_parameter_of_real_clients_is_declared():
    found = list(tool_schemas([json.loads(path.read_bytes()) for path in corpus_files("requests/*.json")]))
    assert found
    for schema in found:
        written = declare(schema)
        assert all(f"\n{key}:" in written or f"\n{key}?:" in written for key in schema.get("properties", ()))
