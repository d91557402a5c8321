"""Reading a JSON Schema into shapes, through its references and unions."""

import json
from collections.abc import Hashable, Iterator
from typing import Any

from descant.core.conversation import JsonObject
from descant.core.schema import Schema, type_of
from descant.grammar.shapes import KEYWORDS, Shape
from descant.grammar.validation import Validator

_READ = {"type", "enum", "const"}.union(*KEYWORDS.values())
_LARGEST_BUDGET = 200_000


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
                yield from (Shape(self, kind, [_exactly(value), *parts], None) for value in listed)
            elif listed is None or (listed := _within_limits(listed, parts)):
                yield Shape(self, kind, parts, listed)


def _kinds(parts: list[JsonObject]) -> list[str]:
    kinds = {*KEYWORDS, "integer"}
    for part in parts:
        if "type" in part:
            names = {part["type"]} if isinstance(part["type"], str) else set(part["type"])
            kinds &= names | {"integer"} if "number" in names else names
    if not any("type" in part or "enum" in part or "const" in part for part in parts):
        # A schema with `properties` and no type means an object.
        kinds = {kind for kind, keywords in KEYWORDS.items() if any(keywords & part.keys() for part in parts)} or kinds
    return sorted(kinds - {"integer"} if "number" in kinds else kinds)


def _constants(parts: list[JsonObject]) -> list[Any] | None:
    lists = [part["enum"] for part in parts if "enum" in part] + [[part["const"]] for part in parts if "const" in part]
    others = [set(map(_identity, other)) for other in lists[1:]]
    return [value for value in lists[0] if all(_identity(value) in other for other in others)] if lists else None


def _within_limits(scalars: list[Any], parts: list[JsonObject]) -> list[Any]:
    """Those that also fit the keywords beside their enum. A flag is draft 4's way to say exclusive."""
    for part in parts if scalars else ():
        keywords = (KEYWORDS["string"] | KEYWORDS["number"]) & part.keys()
        if limits := {key: part[key] for key in sorted(keywords) if not isinstance(part[key], bool)}:
            scalars = Validator(limits, "tools").fitting(scalars)
    return scalars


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
