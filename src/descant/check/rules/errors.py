"""The error object, which all three APIs keep under `error`."""

from descant.check.reading import Reading
from descant.check.wire import Event, Shape, string

_ERROR: Shape = {"error.message": str, "error.type": str}


def record_failure(reading: Reading, event: Event, path: str = "error") -> None:
    reading.finish = "error"
    code = string(event.data, f"{path}.code") or string(event.data, f"{path}.type")
    reading.error = ": ".join(filter(None, [code, string(event.data, f"{path}.message")])) or event.text


def read_openai_error(reading: Reading, event: Event) -> None:
    reading.require("error_shape", "the error", event.data, _ERROR, event)
    reading.prefer("optional_fields", "the error", event.data, "error.param error.code", event)
    record_failure(reading, event)


def read_anthropic_error(reading: Reading, event: Event) -> None:
    reading.require("error_shape", "the error", event.data, _ERROR, event)
    if event.data.get("type") != "error":
        reading.fault("error_shape", 'the error is not wrapped in {"type": "error"}', event)
    record_failure(reading, event)
