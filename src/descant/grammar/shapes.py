"""A JSON Schema, read as a list of shapes: alternatives of one type each, with no reference or union left in them.

A value must fit several schemas at once (`allOf`, or keywords beside a `$ref` or a union), so everything here works on
a list of them. A keyword that is not read here is not enforced, and is left to the validator.
"""

import json
from collections.abc import Hashable, Iterator
from fractions import Fraction
from typing import Any

from descant.conversation import InputGrammar, JsonObject
from descant.grammar.client_lark import regular_lark
from descant.grammar.nodes import ClientLark, Content, Lexeme, Node, repeat
from descant.grammar.numbers import Bound, number
from descant.grammar.regexes import ANY_CHAR, client_regex, regex
from descant.schema import Schema, type_of

_KEYWORDS = {
    "string": {"pattern", "format", "minLength", "maxLength"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "boolean": set(),
    "null": set(),
    "object": {"properties", "required", "additionalProperties", "patternProperties", "minProperties"},
    "array": {"items", "prefixItems", "additionalItems", "minItems", "maxItems"},
}
_READ = {"type", "enum", "const"}.union(*_KEYWORDS.values())
_LARGEST_BUDGET = 200_000

# The 29th of February is allowed in every year.
_DATE = r"\d{4}-((0[1-9]|1[0-2])-(0[1-9]|[12]\d)|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_BYTE = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_FORMATS = {
    "date": regex(_DATE),
    "time": regex(_TIME),
    "date-time": regex(f"{_DATE}T{_TIME}"),
    "uuid": regex(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"),
    "ipv4": regex(rf"{_BYTE}(\.{_BYTE}){{3}}"),
    "email": regex(r"[\w+%'-]+(\.[\w+%'-]+)*@[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)+"),
}


class Shape:
    """The values of one JSON type that fit all of `parts`. `constants` lists them, if a schema does."""

    def __init__(self, document: "Document", kind: str, parts: list[JsonObject], constants: list[Any] | None) -> None:
        self.document, self.kind, self.constants = document, kind, constants
        keywords = _KEYWORDS["number" if kind == "integer" else kind]
        self._parts = [part for part in parts if not keywords.isdisjoint(part)]
        # Equal keys mean equal values. The ids stay valid because a rule's key holds the shape, and so its parts.
        self._key: Hashable = (kind, tuple(map(id, self._parts)), json.dumps(constants))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shape) and self._key == other._key

    def number(self) -> Node:
        whole = self.kind == "integer" or any(step % 1 == 0 for step in self._all("multipleOf"))
        return number(self._bounds("minimum"), self._bounds("maximum"), whole=whole)

    def string(self) -> Content:
        """The characters of a string, before any quoting. None if they are free."""
        patterns = [client_regex(pattern, anchored=False) for pattern in self._all("pattern")]
        limits = [limit for limit in (*patterns, *map(_FORMATS.get, self._all("format"))) if limit is not None][:1]
        if (lengths := self.counts("Length")) != (0, None):
            limits.append(repeat(ANY_CHAR, *lengths))
        return Lexeme(limits[0], next(iter(limits[1:]), None)) if limits else None

    def counts(self, suffix: str) -> tuple[int, int | None]:
        least, most = (map(int, self._all(end + suffix)) for end in ("min", "max"))
        return max(least, default=0), min(most, default=None)

    def members(self) -> Iterator[tuple[str, bool, list["Shape"]]]:
        """Each named key, whether it is required, and its value."""
        required = dict.fromkeys(key for keys in self._all("required") for key in keys)
        declared = dict.fromkeys(key for properties in self._all("properties") for key in properties)
        for key in declared | required:
            schemas = [part.get("properties", {}).get(key, _additional(part)) for part in self._parts]
            yield key, key in required, self.document.shapes(*schemas)

    def other_members(self) -> list["Shape"]:
        """The value of any other key. Where keys are named, others are offered only if the schema asks for them."""
        named = sum(map(len, self._all("properties")))
        invited = self._all("additionalProperties") or self._all("patternProperties")
        if named and not invited and self.counts("Properties")[0] <= named:
            return []
        return self.document.shapes(*map(_additional, self._parts))

    def items(self) -> tuple[list[list["Shape"]], list["Shape"]]:
        """The items that have a schema for their position, and all later ones."""
        layouts = [_layout(part) for part in self._parts]
        fixed = [
            self.document.shapes(*(first[position] if position < len(first) else rest for first, rest in layouts))
            for position in range(max((len(first) for first, _ in layouts), default=0))
        ]
        return fixed, self.document.shapes(*(rest for _, rest in layouts))

    def _all(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self._parts if keyword in part]

    def _bounds(self, keyword: str) -> list[Bound]:
        strictly = "exclusive" + keyword.capitalize()
        # In draft 4, `exclusiveMinimum` is a flag beside `minimum`.
        found = [(part[keyword], part.get(strictly) is True) for part in self._parts if keyword in part]
        found += [(value, True) for value in self._all(strictly) if not isinstance(value, bool)]
        return [Bound(Fraction(str(value)), exclusive) for value, exclusive in found]


class FreeForm(Shape):
    """A custom tool's arguments: an object whose one member, `input`, is a string in the client's own grammar."""

    def __init__(self, grammar: InputGrammar, kind: str = "object") -> None:
        super().__init__(Document(True), kind, [], None)
        self._grammar, self._key = grammar, (kind, grammar)

    def members(self) -> Iterator[tuple[str, bool, list[Shape]]]:
        yield "input", True, [FreeForm(self._grammar, "string")]

    def other_members(self) -> list[Shape]:
        return []

    def string(self) -> Content:
        definition = self._grammar.definition
        if self._grammar.syntax == "lark":
            body = regular_lark(definition)
            return ClientLark(definition) if body is None else Lexeme(body)
        body = client_regex(definition, anchored=True)
        return None if body is None else Lexeme(body)


class Document:
    """One valid schema. Combined unions multiply, so past a budget in proportion to its size any value is allowed."""

    def __init__(self, root: Any) -> None:
        self._resolve = Schema(root).resolve
        self._budget = min(1000 + 4 * len(json.dumps(root)), _LARGEST_BUDGET)
        self._typed: dict[Hashable, tuple[list[JsonObject], list[Shape]]] = {}

    def shapes(self, *schemas: Any) -> list[Shape]:
        """What fits all of `schemas`."""
        found: list[Shape] = []
        # The parts so far, the unions still to choose from, and the schemas that the last choice added.
        waiting: list[tuple[list[JsonObject], list[list[Any]], list[Any]]] = [([], [], list(schemas))]
        seen: set[Hashable] = set()
        while waiting:
            if self._budget < 0:
                return list(self._by_type([]))
            parts, unions, added = waiting.pop()
            if (expanded := self._expand(added)) is None:
                continue
            parts = list({id(node): node for node in parts + expanded if not _READ.isdisjoint(node)}.values())
            unions = unions + [node[keyword] for node in expanded for keyword in ("anyOf", "oneOf") if keyword in node]
            self._budget -= len(parts) + len(unions) + len(expanded)
            if (key := (frozenset(map(id, parts)), frozenset(map(id, unions)))) in seen:
                continue
            seen.add(key)
            if unions:
                waiting += [(parts, unions[1:], [option]) for option in reversed(unions[0])]
            else:
                found += self._shapes_of(parts)
        return list(dict.fromkeys(found))

    def _shapes_of(self, parts: list[JsonObject]) -> list[Shape]:
        """Remembered, since many references can lead to one long enum. Holding the parts keeps their ids valid."""
        if (key := tuple(map(id, parts))) not in self._typed:
            self._typed[key] = parts, list(self._by_type(parts))
            self._budget -= sum(len(part.get("enum", ())) for part in parts)
        return self._typed[key][1]

    def _expand(self, nodes: list[Any]) -> list[JsonObject] | None:
        """These schemas and all that they include, once each. None if one of them allows nothing."""
        expanded: dict[int, JsonObject] = {}
        waiting = nodes[::-1]
        while waiting:
            node = waiting.pop()
            if node is False:
                return None
            if isinstance(node, dict) and id(node) not in expanded:
                expanded[id(node)] = node
                waiting += [*reversed(node.get("allOf", ())), self._resolve(node.get("$ref"))]
        return list(expanded.values())

    def _by_type(self, parts: list[JsonObject]) -> Iterator[Shape]:
        constants = _constants(parts)
        for kind in _kinds(parts):
            listed = None if constants is None else [value for value in constants if _is_a(value, kind)]
            if listed and kind in ("object", "array"):
                yield from (Shape(self, kind, [_exactly(value)], None) for value in listed)
            elif listed != []:
                yield Shape(self, kind, parts, listed)


def _kinds(parts: list[JsonObject]) -> list[str]:
    kinds = {*_KEYWORDS, "integer"}
    for part in parts:
        if "type" in part:
            names = {part["type"]} if isinstance(part["type"], str) else set(part["type"])
            kinds &= names | {"integer"} if "number" in names else names
    if not any("type" in part or "enum" in part or "const" in part for part in parts):
        # A schema with `properties` and no type means an object.
        kinds = {kind for kind, keywords in _KEYWORDS.items() if any(keywords & part.keys() for part in parts)} or kinds
    return sorted(kinds - {"integer"} if "number" in kinds else kinds)


def _constants(parts: list[JsonObject]) -> list[Any] | None:
    lists = [part["enum"] for part in parts if "enum" in part] + [[part["const"]] for part in parts if "const" in part]
    others = [set(map(_identity, other)) for other in lists[1:]]
    return [value for value in lists[0] if all(_identity(value) in other for other in others)] if lists else None


def _identity(value: Any) -> Hashable:
    """As in JSON Schema, 1 is 1.0 but is not true."""
    return value if type_of(value) in ("integer", "number") else json.dumps(value, sort_keys=True)


def _is_a(value: Any, kind: str) -> bool:
    if type_of(value) in ("integer", "number"):
        return kind == "number" or (kind == "integer" and value % 1 == 0)
    return type_of(value) == kind


def _exactly(value: JsonObject | list[Any]) -> JsonObject:
    if isinstance(value, list):
        return {"prefixItems": [{"const": item} for item in value], "items": False, "minItems": len(value)}
    properties = {key: {"const": item} for key, item in value.items()}
    return {"properties": properties, "required": list(value), "additionalProperties": False}


def _additional(part: JsonObject) -> Any:
    return True if "patternProperties" in part else part.get("additionalProperties", True)


def _layout(part: JsonObject) -> tuple[list[Any], Any]:
    if isinstance(part.get("items"), list):  # before draft 2020-12
        return part["items"], part.get("additionalItems", True)
    return part.get("prefixItems", []), part.get("items", True)
