"""Server-sent events and JSON from a server that may send anything at all."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")
Json = dict[str, Any]
Shape = Mapping[str, type]
"""The type required at each dotted path. `object` asks only that the key is there."""

_LINE_END = re.compile(r"\r\n|\r|\n")
_ABSENT = object()


@dataclass(frozen=True)
class Event:
    """One event of a stream, or a whole body, which has number 0."""

    number: int
    name: str | None
    text: str
    data: Any

    @classmethod
    def of_body(cls, body: bytes) -> "Event":
        text = body.decode(errors="replace")
        return cls(0, None, text, parse_json(text))

    def __str__(self) -> str:
        place = f"#{self.number}" if self.number else "body"
        return " ".join(filter(None, [place, self.name, self.text]))


def split_events(body: bytes) -> tuple[list[Event], str]:
    """The events that a client would see, and the data it would discard because no blank line follows."""
    events: list[Event] = []
    name, data = None, list[str]()
    *lines, unended = _LINE_END.split(body.decode("utf-8-sig", errors="replace"))
    for line in [*lines, unended] if unended else lines:
        key, _, value = line.partition(":")
        if key == "event":
            name = value.removeprefix(" ")
        elif key == "data":
            data.append(value.removeprefix(" "))
        elif not line:
            if data:
                text = "\n".join(data)
                events.append(Event(len(events) + 1, name, text, parse_json(text)))
            name, data = None, []
    return events, "\n".join(data)


def parse_json(text: str) -> Any:
    """The value of strict JSON text, or None."""
    try:
        return json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def _walk(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


def pick(value: Any, path: str, kind: type[T]) -> T | None:
    """The value at a dotted path, if it is there and of that type."""
    found = _walk(value, path)
    return found if type(found) is kind else None


def string(value: Any, path: str) -> str:
    return pick(value, path, str) or ""


def objects(value: Any, path: str) -> list[Json]:
    """The list at a path. What is not an object reads as an empty one, and so fails every shape."""
    return [entry if isinstance(entry, dict) else {} for entry in pick(value, path, list) or []]


def lacking(value: Any, shape: Shape) -> list[str]:
    """The paths of a shape that are absent or of another type."""
    found = {path: _walk(value, path) for path in shape}
    return [path for path, kind in shape.items() if found[path] is _ABSENT or not isinstance(found[path], kind)]
