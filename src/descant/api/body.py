"""A request's bytes as a JSON object."""

import json
import re
from typing import Any

import msgspec

from descant.config import Limits, flag
from descant.core.conversation import JsonObject
from descant.core.surrogates import without_surrogates
from descant.errors import RequestError

_DEFAULT_LIMITS = Limits()
_STRETCH = 16384
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')


def read_body(data: bytes, limits: Limits = _DEFAULT_LIMITS) -> JsonObject:
    """Decode a request's body, or raise RequestError if it is no JSON object or is beyond the limits."""
    if _has_more_values(data, limits.max_values):
        message = f"the request body holds more than {limits.max_values} JSON values ({flag('max_values')})"
        raise RequestError(message, code="request_too_large", status=413)
    try:
        body = _decode(data)
    except RecursionError:
        raise _too_deep(limits.max_depth) from None
    if not isinstance(body, dict):
        raise RequestError("the request body must be a JSON object")
    _check_depth(body, limits.max_depth)
    return body


def _check_depth(body: JsonObject, max_depth: int) -> None:
    level: list[Any] = [body]
    for _ in range(max_depth):
        members: list[Any] = []
        for value in level:
            if type(value) is dict:
                members += value.values()
            else:
                members += value
        level = [member for member in members if type(member) in (dict, list)]
        if not level:
            return
    raise _too_deep(max_depth)


def _has_more_values(data: bytes, limit: int) -> bool:
    """Say whether the JSON has over `limit` values. It counts before decoding, which can make 100 bytes of 3."""

    def exceeds(text: bytes) -> bool:
        return sum(_count(text, byte) for byte in b",[{") > limit

    if not exceeds(data):
        return False
    text = data.decode(json.detect_encoding(data), errors="replace").encode()
    return exceeds(_STRING.sub(b"", text, count=2 * limit))


def _count(data: bytes, byte: int) -> int:
    """Count a byte. Searching is many times faster than counting across a long stretch without it, such as an image."""
    total = 0
    start = data.find(byte)
    while start >= 0:
        total += data.count(byte, start, start + _STRETCH)
        start = data.find(byte, start + _STRETCH)
    return total


def _decode(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:
        return _decode_leniently(data)


def _decode_leniently(data: bytes) -> Any:
    """Decode JSON with a byte-order mark, in UTF-16, or with the half emoji that JavaScript leaves of a cut string."""
    try:
        text = json.dumps(json.loads(data), ensure_ascii=False, allow_nan=False)
        return msgspec.json.decode(without_surrogates(text))
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at line {error.lineno}, column {error.colno}"
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not valid {error.encoding}"
    except ValueError:
        cause = "a number is out of range"
    raise RequestError(f"the request body is not valid JSON: {cause}", code="invalid_json")


def _too_deep(max_depth: int) -> RequestError:
    return RequestError(f"the request body is nested more than {max_depth} levels deep ({flag('max_depth')})")
