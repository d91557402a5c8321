"""What a JSON Schema says about the type of a value, through `$ref`, unions and enums.

Many formats write `2` and `"2"` alike, so the parser asks the tool's schema which types a value may have. A `Schema` is
one place in that document, and `member` and `item` step to the next. Nothing is validated here: where the schema is
unclear, the answer allows more types rather than fewer.
"""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

ANY = frozenset({"string", "integer", "number", "boolean", "null", "object", "array"})
STRING = frozenset({"string"})

# The Python spellings come from tool sets such as the Berkeley Function Calling Leaderboard's.
_TYPE_NAMES = {name: {name} for name in ANY} | {
    "number": {"number", "integer"},
    "float": {"number", "integer"},
    "int": {"integer"},
    "str": {"string"},
    "bool": {"boolean"},
    "dict": {"object"},
    "list": {"array"},
    "tuple": {"array"},
}
_PYTHON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", dict: "object", list: "array"}
_IMPLIED_BY = {"properties": "object", "items": "array", "prefixItems": "array"}
_MAX_DEPTH = 64
_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")
_SETS_OF_TYPES: dict[frozenset[str], frozenset[str]] = {}  # so that the options of a union share the few there are


class Schema:
    """One place in a schema document. Anything unreadable in it allows every type: reading never fails."""

    __slots__ = ("_known_branches", "_node", "_root")

    def __init__(self, node: Any, root: Any = None) -> None:
        self._node = node
        self._root = root
        if root is None:
            self._root = node
        self._known_branches: list[dict[str, Any]] | None = None

    def types(self) -> frozenset[str]:
        """Return the JSON types that a value here may have. `number` always brings `integer` with it."""
        return self._types(self._node, {}, 0) or ANY

    def has_members(self) -> bool:
        return any(_mapping(node.get("properties")) for node in self._branches())

    def keys(self) -> list[str]:
        """Return the name of each declared member, once."""
        keys = [key for node in self._branches() for key in _mapping(node.get("properties"))]
        return list(dict.fromkeys(keys))

    def declares(self, key: str) -> bool:
        return any(key in _mapping(node.get("properties")) for node in self._branches())

    def member(self, key: str) -> "Schema":
        """Return the schema of one member of an object."""
        nodes = self._branches()
        found = [node["properties"][key] for node in nodes if key in _mapping(node.get("properties"))]
        return self._union(found or [node.get("additionalProperties") for node in nodes])

    def item(self, position: int) -> "Schema":
        """Return the schema of one item of an array."""
        found = []
        for node in self._branches():
            fixed = _list(node.get("prefixItems")) or _list(node.get("items"))
            if position < len(fixed):
                found.append(fixed[position])
            else:
                found.append(node.get("items"))
        return self._union(found)

    def resolve(self, reference: Any) -> Any:
        """Return the target of a reference inside this document, or None. Nothing is ever fetched."""
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            return None
        node = self._root
        for step in reference.split("/")[1:]:
            name = unquote(step).replace("~1", "/").replace("~0", "~")
            node = _child(node, name)
        return node

    def _union(self, nodes: list[Any]) -> "Schema":
        options = [node for node in nodes if isinstance(node, dict)]
        if len(options) == 1:
            return Schema(options[0], self._root)
        return Schema({"anyOf": options}, self._root)

    def _branches(self) -> list[dict[str, Any]]:
        """Remembered, since the parser asks for them at every argument and at every item."""
        if self._known_branches is None:
            self._known_branches = list(self._find_branches())
        return self._known_branches

    def _find_branches(self) -> Iterator[dict[str, Any]]:
        """Yield this node and each one that it refers to or combines, once."""
        waiting = [self._node]
        seen = set()
        while waiting:
            node = waiting.pop()
            if isinstance(node, dict) and id(node) not in seen:
                seen.add(id(node))
                yield node
                waiting.append(self.resolve(node.get("$ref")))
                for keyword in ("anyOf", "oneOf", "allOf"):
                    waiting += _list(node.get(keyword))

    def _types(self, node: Any, known: dict[int, frozenset[str]], depth: int) -> frozenset[str]:
        if not isinstance(node, dict) or depth > _MAX_DEPTH:
            return ANY
        if id(node) in known:
            return known[id(node)]
        known[id(node)] = frozenset()  # a cycle adds no type of its own
        types = _own_types(node)
        if "$ref" in node:
            types &= self._types(self.resolve(node["$ref"]), known, depth + 1)
        for part in _list(node.get("allOf")):
            types &= self._types(part, known, depth + 1)
        for keyword in ("anyOf", "oneOf"):
            options = _list(node.get(keyword))
            if options:
                types &= frozenset().union(*(self._types(option, known, depth + 1) for option in options))
        if node.get("nullable") is True:
            types |= {"null"}
        known[id(node)] = _SETS_OF_TYPES.setdefault(types, types)
        return known[id(node)]


def type_of(value: Any) -> str:
    """Return the JSON type of a decoded value."""
    return _PYTHON_TYPES.get(type(value), "null")


def _own_types(node: dict[str, Any]) -> frozenset[str]:
    """Return the types that a node allows by its own keywords, without following references or unions."""
    declared = _declared_types(node)
    values = _list(node.get("enum"))
    if "const" in node:
        values = [node["const"]]
    if values:
        listed = frozenset().union(*(_TYPE_NAMES[type_of(value)] for value in values))
        agreed = declared & (listed | {"null"})  # a nullable enum often forgets to list null
        return agreed or declared or listed
    if declared:
        return declared
    implied = frozenset(kind for keyword, kind in _IMPLIED_BY.items() if keyword in node)
    return implied or ANY


def _declared_types(node: dict[str, Any]) -> frozenset[str]:
    names = node.get("type")
    if isinstance(names, str):
        names = [names]
    return frozenset().union(*(_TYPE_NAMES.get(str(name).lower(), ANY) for name in _list(names)))


def _child(node: Any, name: str) -> Any:
    if isinstance(node, list) and _INDEX.fullmatch(name) and int(name) < len(node):
        return node[int(name)]
    return _mapping(node).get(name)


def _mapping(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    return {}


def _list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return []
