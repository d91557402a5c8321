"""Gives a template each tool's schema in a form that it writes whole.

Some templates print a schema as JSON. Others walk it, and miss whatever is behind a keyword that they do not know, such
as the `$ref` and `anyOf` in which Pydantic puts every nested model and optional value. So a tool that has one of these
is tried on the template, with a word of its own in place of each field's name and each listed value. The first of
these forms in which every word reaches the prompt is used:

1. The tool as the client sent it.
2. Its plain schema, in which a value that may also be null has the one other type.
3. That, with the client's whole schema as JSON at the end of the tool's description.
"""

import hashlib
import itertools
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, TypeAlias

from msgspec.structs import replace

from descant.core.conversation import JsonObject, Tool
from descant.prompt.plain_schema import Simplifier, compact_json, listed

_Form: TypeAlias = Literal["as_sent", "plain", "described"]

REFERENCE = '"$ref"'
_RARELY_KNOWN = (REFERENCE, '"anyOf"', '"oneOf"', '"allOf"', '"const"', '"prefixItems"', '"additionalProperties":{')
# A template may take a field of such a name for a keyword, so it must keep its name when it is tried.
_KEYWORDS = frozenset({"type", "description", "properties", "required", "items", "enum", "nullable"})
_DEFINITIONS = ("$defs", "definitions")
_MOST_REMEMBERED = 4096
_EVERY_KEYWORD = Tool(
    "probe_tool",
    "A tool.",
    {
        "type": "object",
        "properties": {"a": {"anyOf": [{"$ref": "#/$defs/A"}, {"oneOf": [{"allOf": [{"const": "b"}]}]}]}},
        "$defs": {"A": {"additionalProperties": {"prefixItems": [{"properties": {"c": {"type": "string"}}}]}}},
        "anyOf": [{"properties": {"d": {"type": "string"}}}],
    },
)


class SchemaFitter:
    """`render` writes the template's prompt for one tool, or nothing if the template refuses it.

    Only a schema with one of the `suspects` in its JSON is tried.
    """

    def __init__(self, render: Callable[[Tool], str], suspects: Sequence[str] = _RARELY_KNOWN) -> None:
        self._render = render
        self._suspects = suspects
        self._forms: dict[bytes, _Form] = {}  # by the digest of a schema

    def fit(self, tools: Sequence[Tool]) -> Sequence[Tool]:
        if self._writes_any_schema:
            return tools
        fitted = []
        unfolded = 0
        for tool in tools:
            simplifier = Simplifier(tool.parameters, unfolded)
            fitted.append(self._fit(tool, simplifier))
            unfolded += simplifier.unfolded
        return fitted

    @cached_property
    def _writes_any_schema(self) -> bool:
        return self._shows_all(_EVERY_KEYWORD)

    def _fit(self, tool: Tool, simplifier: Simplifier) -> Tool:
        spelled = compact_json(tool.parameters)
        if not any(keyword in spelled for keyword in self._suspects):
            return tool
        parameters = _without_null_options(simplifier.plain(tool.parameters))
        parameters = {key: value for key, value in parameters.items() if key not in _DEFINITIONS}
        plain = replace(tool, parameters=parameters, source=None)
        form = self._form(hashlib.sha256(spelled.encode()).digest(), tool, plain)
        if form == "as_sent":
            return tool
        if form == "plain":
            return plain
        return replace(plain, description=f"{tool.description}\n\nIts arguments, as a JSON Schema: {spelled}".lstrip())

    def _form(self, digest: bytes, tool: Tool, plain: Tool) -> _Form:
        form = self._forms.get(digest)
        if form:
            return form
        form = "described"
        if self._shows_all(tool):
            form = "as_sent"
        elif REFERENCE not in compact_json(plain.parameters) and self._shows_all(plain):
            form = "plain"
        if len(self._forms) >= _MOST_REMEMBERED:
            self._forms.clear()
        self._forms[digest] = form
        return form

    def _shows_all(self, tool: Tool) -> bool:
        tagger = _Tagger()
        prompt = self._render(Tool(tool.name, tool.description, tagger.tagged(tool.parameters)))
        return tagger.words <= set(_Tagger.WORD.findall(prompt))


class _Tagger:
    """Puts a word that occurs nowhere else in the place of each field's name and of each listed value."""

    WORD = re.compile(r"zq\d+qz|90817\d+71809")

    def __init__(self) -> None:
        self.words: set[str] = set()
        self._numbers = itertools.count()

    def tagged(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.tagged(member) for member in node]
        if not isinstance(node, dict):
            return node
        return {keyword: self._tagged_member(keyword, value) for keyword, value in node.items()}

    def _tagged_member(self, keyword: str, value: Any) -> Any:
        if keyword == "properties" and isinstance(value, dict):
            return dict(self._tagged_field(name, member) for name, member in value.items())
        if keyword in ("anyOf", "oneOf") and isinstance(value, list):
            return [self._tagged_option(option) for option in value]
        if keyword == "enum" and isinstance(value, list):
            return [self._tagged_value(option) for option in value]
        if keyword == "const":
            return self._tagged_value(value)
        if keyword in ("default", "examples"):
            return value
        return self.tagged(value)

    def _tagged_field(self, name: str, schema: Any) -> tuple[str, Any]:
        if name in _KEYWORDS and isinstance(schema, dict):
            return name, self.tagged(schema) | {"description": self._word()}
        return self._word(), self.tagged(schema)

    def _tagged_option(self, option: Any) -> Any:
        """An option that is only a type gets a word too, or nothing would show that it was left out."""
        words_before = len(self.words)
        tagged = self.tagged(option)
        is_bare = len(self.words) == words_before and isinstance(option, dict) and "$ref" not in option
        if is_bare and option.get("type") != "null":
            return {"type": "string", "enum": [self._word()]}
        return tagged

    def _tagged_value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._word()
        if type(value) in (int, float):
            return int(self._word("90817{}71809"))
        return value

    def _word(self, pattern: str = "zq{}qz") -> str:
        word = pattern.format(next(self._numbers))
        self.words.add(word)
        return word


def _without_null_options(node: JsonObject) -> JsonObject:
    """Restate "this or null" in a plain schema as "this, nullable", at any depth."""
    node = dict(node)
    if "properties" in node:
        node["properties"] = {key: _without_null_options(member) for key, member in node["properties"].items()}
    if "items" in node:
        node["items"] = _without_null_options(node["items"])
    for keyword in ("anyOf", "oneOf"):
        options = [_without_null_options(option) for option in listed(node, keyword)]
        others = [option for option in options if option.get("type") != "null"]
        if len(others) == 1:
            del node[keyword]
            node = others[0] | node | {"nullable": len(options) > 1}
        elif options:
            node[keyword] = options
    return node
