"""Tools as the TypeScript-like declarations that Harmony models were trained on.

    // Get the weather.
    type get_weather = (_: {
    // The name of the city
    city: string,
    unit?: "celsius" | "fahrenheit", // default: celsius
    }) => any;

Each schema is first made plain (plain_schema.py) and then printed, one function for each kind of node. The result is
openai-harmony's to the character, so what looks odd here is odd there too.
"""

from collections.abc import Iterable, Iterator

from descant.core.conversation import JsonObject, Tool
from descant.prompt.plain_schema import Simplifier, compact_json, listed

_SCALARS = {"number": "number", "integer": "number", "boolean": "boolean"}
_DETAILED_BY = {"object": "properties", "array": "items", "string": "enum"}


def write_namespace(name: str, tools: Iterable[Tool], description: str = "") -> str:
    """Write the section of a prompt that declares a group of tools."""
    lines = [f"## {name}", "", *_comment(description), f"namespace {name} {{", ""]
    unfolded = 0
    for tool in tools:
        parameter = ""
        if _has_parameters(tool):
            simplifier = Simplifier(tool.parameters, unfolded)
            schema = simplifier.plain(tool.parameters)
            unfolded += simplifier.unfolded
            parameter = "_: " + _type(schema, indent="")
        lines += _comment(tool.description)
        lines += [f"type {tool.name} = ({parameter}) => any;", ""]
    lines.append(f"}} // namespace {name}")
    return "\n".join(lines)


def _comment(text: str) -> list[str]:
    if not text:
        return []
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    return [f"// {line}" for line in lines]


def _has_parameters(tool: Tool) -> bool:
    """Tell whether the client declared parameters, as opposed to the empty object that is filled in for none."""
    declared = tool.source is None or tool.source.get("parameters") or tool.source.get("input_schema")
    return bool(tool.parameters and declared)


def _type(node: JsonObject, indent: str) -> str:
    """Write the type of any node."""
    if "oneOf" in node:
        options = [_option(option, indent, _text(option, "description"), quote_enum=True) for option in node["oneOf"]]
        return "".join(options)
    names = dict.fromkeys(name for name in listed(node, "type") if isinstance(name, str))
    if names:
        return " | ".join(_type_in_list(name, node, indent) for name in names)
    name = node.get("type")
    if isinstance(name, str):
        return _named_type(name, node, indent)
    return _implied_type(node, indent)


def _type_in_list(name: str, node: JsonObject, indent: str) -> str:
    """Write one of several types. It is only named, unless the node gives its members, items or values."""
    if _DETAILED_BY.get(name) in node:
        return _named_type(name, node, indent)
    return _SCALARS.get(name, name)


def _named_type(name: str, node: JsonObject, indent: str) -> str:
    if name == "object":
        return _object(node, indent)
    if name == "array":
        return _array(node, indent)
    if name == "string":
        values = [f'"{value}"' for value in listed(node, "enum") if isinstance(value, str)]
        return " | ".join(values) or "string"
    return _SCALARS.get(name, "any")


def _implied_type(node: JsonObject, indent: str) -> str:
    """Write the type of a node that names none."""
    if "properties" in node:
        return _object(node, indent)
    if "items" in node:
        return _array(node, indent)
    if "anyOf" in node:
        return _any_of(node["anyOf"], indent)
    if "const" in node:
        return compact_json(node["const"])
    values = map(compact_json, listed(node, "enum"))
    return " | ".join(values) or "any"


def _any_of(options: list[JsonObject], indent: str) -> str:
    types = []
    for option in options:
        if option.get("type") == "null":
            types.append("null")
        else:
            types.append(_type(option, indent))
    return " | ".join(dict.fromkeys(types))


def _array(node: JsonObject, indent: str) -> str:
    if "items" not in node:
        return "Array<any>"
    items = node["items"]
    item_type = _type(items, indent)
    if "anyOf" in items and "type" not in items and " | " in item_type:
        return f"({item_type})[]"
    return f"{item_type}[]"


def _object(node: JsonObject, indent: str) -> str:
    required = {key for key in listed(node, "required") if isinstance(key, str)}
    lines = [f"{indent}// {text}" for text in _text(node, "description")]
    lines.append("{")
    for key, member in node.get("properties", {}).items():
        label = key if key in required else f"{key}?"
        lines += [indent + line for line in _member(label, member, indent)]
    lines.append(f"{indent}}}")
    return "\n".join(lines)


def _member(label: str, node: JsonObject, indent: str) -> Iterator[str]:
    """Yield the lines for one member of an object: its comments, and then its name and type."""
    for title in _text(node, "title"):
        yield f"// {title}"
        yield "//"
    if "oneOf" not in node:
        for description in _text(node, "description"):
            yield f"// {description}"
    examples = listed(node, "examples")
    if examples:
        yield "// Examples:"
        yield from (f'// - "{example}"' for example in examples if isinstance(example, str))
    if "oneOf" in node:
        yield from _union_member(label, node, indent)
    else:
        member_type = _nullable_type(node, indent + "    ")
        yield f"{label}: {member_type},{_trailing_comment(_default(node))}"


def _union_member(label: str, node: JsonObject, indent: str) -> Iterator[str]:
    """Yield the lines for a member with `oneOf`.

    The member's description takes the place of its first option's, and is left out where the two are the same.
    """
    description = _text(node, "description")
    above = description
    if description == _text(node["oneOf"][0], "description"):
        above = []
    for text in above + _default(node):
        yield f"// {text}"
    options = []
    for position, option in enumerate(node["oneOf"]):
        notes = _text(option, "description")
        if notes == description or (above and position == 0):
            notes = []
        options.append(_option(option, indent, notes, quote_enum=False))
    yield f"{label}:" + "".join(options)
    yield ","


def _option(node: JsonObject, indent: str, notes: list[str], *, quote_enum: bool) -> str:
    """Write one option of a `oneOf`, on a new line."""
    option_type = _nullable_type(node, indent + "   ")
    comment = _trailing_comment(notes + _default(node, quote_enum=quote_enum))
    return f"\n{indent} | {option_type}{comment}"


def _nullable_type(node: JsonObject, indent: str) -> str:
    written = _type(node, indent)
    if node.get("nullable") is True and "null" not in written:
        return f"{written} | null"
    return written


def _default(node: JsonObject, *, quote_enum: bool = False) -> list[str]:
    """Return the note on a node's default, in a list that is empty if it has none."""
    if "default" not in node:
        return []
    value = node["default"]
    if isinstance(value, str) and not listed(node, "enum"):
        return [f'default: "{value}"']
    if isinstance(value, str) and not quote_enum:
        return [f"default: {value}"]
    return [f"default: {compact_json(value)}"]


def _trailing_comment(notes: list[str]) -> str:
    if not notes:
        return ""
    return " // " + " ".join(notes)


def _text(node: JsonObject, key: str) -> list[str]:
    """Return the string at `key`, in a list that is empty if there is none. An empty string still makes a comment."""
    value = node.get(key)
    if isinstance(value, str):
        return [value]
    return []
