"""Looser forms of the schema of a tool that is not strict."""

from typing import Any

_MAPS_OF_SCHEMAS = ("properties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties")


def as_meant(schema: Any) -> Any:
    """Spell OpenAPI's `nullable`, which many tools use, as JSON Schema does. Only what changes is copied."""
    if isinstance(schema, list):
        return _unless_same([as_meant(item) for item in schema], schema)
    if not isinstance(schema, dict):
        return schema
    meant = {key: as_meant(value) for key, value in schema.items()}
    if meant.get("nullable") is True:
        if isinstance(meant.get("type"), str) and meant["type"] != "null":
            meant["type"] = [meant["type"], "null"]
        if isinstance(meant.get("enum"), list) and None not in meant["enum"]:
            meant["enum"] = [*meant["enum"], None]
    return _unless_same(meant, schema)


def _unless_same(copy: Any, original: Any) -> Any:
    return original if copy == original else copy


def types_only(schema: Any) -> Any:
    """Keep what a schema says of types, and drop its bounds, its patterns, its choices and its demands for keys.

    A grammar of the whole schema would bend values to fit it: under a maximum of 100, `500` comes out as `100`.
    """
    if isinstance(schema, list):
        return [types_only(item) for item in schema]
    if not isinstance(schema, dict):
        return {}
    kept = {key: schema[key] for key in ("type", "$ref") if key in schema}
    kept |= {key: types_only(schema[key]) for key in _SCHEMAS if key in schema}
    for key in _MAPS_OF_SCHEMAS:
        if isinstance(schema.get(key), dict):
            kept[key] = {name: types_only(member) for name, member in schema[key].items()}
    if "oneOf" in kept:  # without their other keywords, several options may fit
        kept["anyOf"] = kept.pop("oneOf")
    if "properties" in kept:
        kept["additionalProperties"] = kept.get("additionalProperties") or True
    return kept
