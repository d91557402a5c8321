"""Tools as plain dicts, in the shape of any of the three APIs. A model knows only functions, so all become those."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias

from descant.core.conversation import InputGrammar, JsonObject, Tool
from descant.core.intake import Intake, Wire
from descant.core.validate import Objects
from descant.errors import RequestError

ToolLike: TypeAlias = Tool | Mapping[str, Any]


class Declaration(Wire, kw_only=True):
    """What any tool may say beside its own description."""

    defer_loading: bool | None = None  # read by those who know whether the request can load a tool
    allowed_callers: list[str] | None = None
    input_examples: Objects | None = None
    strict: bool | None = None
    harmless: ClassVar = ("eager_input_streaming",)

    def description_with_examples(self, description: str | None) -> str:
        if not self.input_examples:
            return description or ""
        examples = "\n".join(json.dumps(example, ensure_ascii=False) for example in self.input_examples)
        return f"{description or ''}\n\nExamples of its input:\n{examples}".lstrip()


class _Function(Declaration, kw_only=True):
    name: str
    description: str | None = None
    parameters: JsonObject | None = None
    input_schema: JsonObject | None = None


class _Grammar(Wire):
    syntax: Literal["lark", "regex"] | None = None
    definition: str | None = None


class _InputFormat(_Grammar, kw_only=True):
    type: Literal["text", "grammar"]
    grammar: _Grammar | None = None  # Chat Completions nests it


class _Custom(Declaration, kw_only=True):
    name: str
    description: str | None = None
    format: _InputFormat | None = None


class _Nested(Wire):
    """Chat Completions puts a tool's fields under the name of its type."""

    function: JsonObject | None = None
    custom: JsonObject | None = None


def read_tools(tools: Iterable[ToolLike] | None, path: str = "tools", intake: Intake | None = None) -> tuple[Tool, ...]:
    if isinstance(tools, str | Mapping):  # iterable, but a mistake
        raise RequestError("expected a list of tools", param=path)
    intake = intake or Intake()
    read = []
    for index, tool in enumerate(tools or ()):
        if isinstance(tool, Tool):
            read.append(tool)
        else:
            read.append(read_tool(tool, f"{path}[{index}]", intake))
    return unique_tools(read, path)


def read_tool(tool: Mapping[str, Any], path: str, intake: Intake) -> Tool:
    """Read a function, or a custom tool, which takes free text."""
    if not isinstance(tool, Mapping):
        raise RequestError("expected an object", param=path)
    kind = tool.get("type") or "function"
    if kind not in ("function", "custom"):
        raise RequestError(f"tools of type {kind!r} are not supported here; use 'function'", param=f"{path}.type")
    nested = tool.get(kind)
    if nested is not None:
        intake.read(tool, _Nested, path)
        tool = nested
        path += f".{kind}"
    if kind == "custom" and "input_schema" not in tool:  # Anthropic calls a function a custom tool
        return _read_custom(tool, path, intake)

    function = intake.read(tool, _Function, path)
    check_declaration(function, path, intake)
    _check_name(function.name, path)
    parameters = function.parameters or function.input_schema or {"type": "object", "properties": {}}
    description = function.description_with_examples(function.description)
    source = None if function.input_examples else nested
    return Tool(function.name, description, parameters, bool(function.strict), source=source)


def check_declaration(declaration: Declaration, path: str, intake: Intake) -> None:
    callers = declaration.allowed_callers
    if callers and "direct" not in callers:  # no code runs here that could call it, so the model does
        intake.ignore(f"{path}.allowed_callers")


def unique_tools(tools: Sequence[Tool], path: str = "tools") -> tuple[Tool, ...]:
    """Drop exact repeats, and refuse two different tools of one name: a call could mean either."""
    by_name: dict[str, Tool] = {}
    for tool in tools:
        first = by_name.setdefault(tool.name, tool)
        if first is not tool and first != tool:
            raise RequestError(f"two different tools are named {tool.name!r}", param=path)
    return tuple(by_name.values())


def _read_custom(tool: Mapping[str, Any], path: str, intake: Intake) -> Tool:
    """The model writes a custom tool's free text as the one argument of a function, `input`."""
    custom = intake.read(tool, _Custom, path)
    check_declaration(custom, path, intake)
    _check_name(custom.name, path)
    grammar = _read_grammar(custom.format, f"{path}.format")
    meaning = "The tool's whole input, as free text."
    if grammar:
        meaning = f"The tool's whole input, as text that follows this {grammar.syntax} grammar:\n{grammar.definition}"
    parameters = {
        "type": "object",
        "properties": {"input": {"type": "string", "description": meaning}},
        "required": ["input"],
        "additionalProperties": False,
    }
    description = custom.description_with_examples(custom.description)
    return Tool(custom.name, description, parameters, free_form=True, input_grammar=grammar)


def _read_grammar(format: _InputFormat | None, path: str) -> InputGrammar | None:
    if format is None or format.type == "text":
        return None
    grammar = format.grammar or format
    if grammar.syntax is None or grammar.definition is None:
        raise RequestError("a grammar needs a syntax and a definition", param=path)
    return InputGrammar(grammar.syntax, grammar.definition)


def _check_name(name: str, path: str) -> None:
    if not name.strip():
        raise RequestError("must not be empty", param=f"{path}.name")
