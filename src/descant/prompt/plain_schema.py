"""Restates a JSON Schema in the few keywords that every writer of tool prompts knows.

Harmony and several templates write nothing for a `$ref` or an `allOf`, so the model would not see the fields behind
them. In a *plain* schema each reference is replaced by its target, the parts of an `allOf` are merged, and there is an
object wherever a schema belongs. What is recursive or too deep becomes `{}`, which allows any value.
"""

import json
from collections.abc import Iterable
from itertools import chain
from typing import Any

import msgspec

from descant.core.conversation import JsonObject
from descant.core.schema import Schema
from descant.errors import RequestError

_MAX_DEPTH = 48
_MAX_GROWTH = 50  # references may make a schema this many times its size; a few lines of them can be exponential
_MAX_UNFOLDED = 2 << 20  # characters for all tools together, which is several times a usual context
_SUBSCHEMAS = frozenset({"$ref", "allOf", "anyOf", "oneOf", "properties", "items"})


class Simplifier:
    """Makes one tool's schema plain. `unfolded_before` is what the references of earlier tools have added."""

    def __init__(self, root: JsonObject, unfolded_before: int) -> None:
        self.unfolded = 0  # the characters that this schema's references have added
        self._root = root
        self._unfolded_before = unfolded_before
        self._budget = 0  # measured at the first reference, since most schemas have none

    def plain(self, node: Any, enclosing: tuple[Any, ...] = ()) -> JsonObject:
        """Return the plain form of a node. `enclosing` holds the nodes that led to it."""
        if not isinstance(node, dict) or len(enclosing) > _MAX_DEPTH:
            return {}
        if any(node is outer for outer in enclosing):
            return {}
        enclosing = (*enclosing, node)

        own = {key: value for key, value in node.items() if key not in _SUBSCHEMAS}
        if isinstance(node.get("properties"), dict):
            own["properties"] = {key: self.plain(value, enclosing) for key, value in node["properties"].items()}
        if "items" in node:
            own["items"] = self.plain(node["items"], enclosing)
        for keyword in ("oneOf", "anyOf"):
            options = listed(node, keyword)
            if options:
                own[keyword] = [self.plain(option, enclosing) for option in options]

        bases = (self.plain(base, enclosing) for base in (self._target(node), *listed(node, "allOf")))
        return _members_or_options(_merge(chain(bases, [own])))

    def _target(self, node: JsonObject) -> Any:
        """Return what a node refers to, or None if it has no reference or the schema has grown too much."""
        if "$ref" not in node or self.unfolded > self._budget:
            return None
        if not self._budget:
            self._budget = _MAX_GROWTH * len(compact_json(self._root))
        target = Schema(self._root).resolve(node["$ref"])
        self.unfolded += len(compact_json(target))
        if self._unfolded_before + self.unfolded > _MAX_UNFOLDED:
            raise RequestError(f"their references unfold to more than {_MAX_UNFOLDED} characters", param="tools")
        return target


def compact_json(value: Any) -> str:
    try:
        return msgspec.json.encode(value).decode()  # unlike json.dumps, this spells floats as openai-harmony does
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":"))


def listed(node: JsonObject, key: str) -> list[Any]:
    """Return the list at `key`, or an empty one if something else is there."""
    value = node.get(key)
    if isinstance(value, list):
        return value
    return []


def _merge(parts: Iterable[JsonObject]) -> JsonObject:
    """Join the members and the required keys of all the parts. For any other keyword, the last part wins."""
    merged: JsonObject = {}
    required: list[Any] = []
    properties: JsonObject = {}
    for part in parts:
        is_first = not merged
        merged |= part
        required += listed(part, "required")
        properties |= part.get("properties", {})
        if not is_first:
            merged["required"] = required
    if properties:
        merged["properties"] = properties
    return merged


def _members_or_options(node: JsonObject) -> JsonObject:
    """Leave a node with members or with options, since one that has both cannot be printed.

    If it has members of its own, those of its options join them as optional ones.
    """
    options = [*node.get("oneOf", ()), *node.get("anyOf", ())]
    their_members: JsonObject = {}
    for option in options:
        their_members |= option.get("properties", {})
    own_members = node.get("properties")
    if options and own_members:
        rest = {key: value for key, value in node.items() if key not in ("oneOf", "anyOf")}
        rest["properties"] = own_members | their_members | own_members  # its own come first, and win
        return rest
    if their_members and "anyOf" in node:
        return {key: value for key, value in node.items() if key not in ("type", "properties")}
    return node
