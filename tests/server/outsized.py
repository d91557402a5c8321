"""Requests that are large or awkward in one way each, by size. benchmarks/server/limits.py measures them too."""

import json

_SENTENCE = "The quick brown fox {} jumps over the lazy dog, and then reads the file again. "


def prose(size):
    return "".join(_SENTENCE.format(n) for n in range(size // len(_SENTENCE) + 1))[:size]


def asking(text="Hello", **fields):
    return {"model": "m", "messages": [{"role": "user", "content": text}]} | fields


def tool(name, schema, strict=False):
    return {"type": "function", "function": {"name": name, "parameters": schema, "strict": strict}}


def holding(schema, **rest):
    return {"type": "object", "properties": {"value": schema}, "required": ["value"]} | rest


def many_tools(count, strict=False):
    def schema(n):
        return {"type": "object", "properties": {f"field_{n}_{i}": {"type": "string"} for i in range(5)}}

    return asking(tools=[tool(f"tool_{n}", schema(n), strict) for n in range(count)])


def many_turns(count):
    def turn(n):
        call = {"id": f"call_{n}", "function": {"name": "tool_0", "arguments": json.dumps({"field_0_0": f"file {n}"})}}
        result = {"role": "tool", "tool_call_id": f"call_{n}", "content": f"{n} {prose(200)}"}
        return {"role": "assistant", "reasoning": f"Step {n}.", "tool_calls": [call]}, result

    body = many_tools(1)
    return body | {"messages": body["messages"] + [message for n in range(count) for message in turn(n)]}


def _levels(count, level):
    """Each definition is made of references to the next."""
    levels = {f"d{n}": level({"$ref": f"#/$defs/d{n + 1}"}) for n in range(count)}
    return holding({"$ref": "#/$defs/d0"}, **{"$defs": levels | {f"d{count}": {"type": "string"}}})


def _nested(depth):
    return {"type": "array", "items": _nested(depth - 1)} if depth else {"type": "string"}


def _pair(reference):
    return {"type": "object", "properties": {"a": reference, "b": reference}, "required": ["a", "b"]}


SCHEMAS = {
    "self_reference": holding({"$ref": "#"}),
    "empty_cycle": holding(
        {"$ref": "#/$defs/a"}, **{"$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"$ref": "#/$defs/a"}}}
    ),
    "cycle_in_all_of": holding({"allOf": [{"$ref": "#/properties/value"}, {"$ref": "#/properties/value"}]}),
    "doubling_objects": _levels(40, _pair),
    "doubling_any_of": _levels(40, lambda reference: {"anyOf": [reference, reference | {"minLength": 1}]}),
    "doubling_all_of": _levels(40, lambda reference: {"allOf": [reference, reference | {"minLength": 1}]}),
    "crossed_unions": holding({"allOf": [{"anyOf": [holding({"const": n}), {"title": "t"}]} for n in range(40)]}),
    "long_chain": _levels(1500, lambda reference: reference),
    "deep_arrays": holding(_nested(110)),
    "wide_enum": holding({"enum": [f"value {n}" for n in range(5000)]}),
    "long_pattern": holding({"type": "string", "pattern": "(a|b)" * 2000}),
    "counted_pattern": holding({"type": "string", "pattern": "^((a{1000}){1000}){1000}$"}),
    "backtracking_pattern": holding({"type": "string", "pattern": "^(?=a)(a+)+b$"}),
    "huge_counts": holding({"type": "array", "minItems": 10**9, "items": {"type": "string", "minLength": 10**9}}),
}

PLACES = {
    "tool": lambda schema: asking(tools=[tool("f", schema)]),
    "strict_tool": lambda schema: asking(tools=[tool("f", schema, strict=True)]),
    "required_tool": lambda schema: asking(tools=[tool("f", schema)], tool_choice="required"),
    "answer": lambda schema: asking(response_format={"type": "json_schema", "json_schema": {"schema": schema}}),
}
