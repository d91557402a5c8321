"""A request's bytes as a JSON object.

A search holds the GIL, so a large body is searched in portions. Only the decoder takes all of it at once.
"""

import codecs
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from descant.config import Limits, flag
from descant.core.conversation import JsonObject
from descant.core.surrogates import without_lone_escapes, without_surrogates
from descant.errors import RequestError

_DEFAULT_LIMITS = Limits()
_PORTION = 1 << 18


def read_body(data: bytes, limits: Limits = _DEFAULT_LIMITS) -> JsonObject:
    """Decode a request's body, or raise RequestError if it is no JSON object or is beyond the limits."""
    limit = limits.max_values
    # Values are counted before decoding, which can make 100 bytes of 3.
    may_be_crowded = len(data) > limit and sum(map(_count_punctuation, _portions(data))) > limit
    if may_be_crowded and _count_values(_as_utf8(data)) > limit:
        raise _too_many_values("the request body holds", limit)
    try:
        body = _decode(data)
    except RecursionError:
        raise _too_deep(limits.max_depth) from None
    if not isinstance(body, dict):
        raise RequestError("the request body must be a JSON object")
    _check_depth(body, limits.max_depth)
    if len(data) > limit and sum(map(_count_values, _past_arguments(body))) > limit:
        raise _too_many_values("the arguments of the request's calls hold", limit)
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


def _past_arguments(body: JsonObject) -> Iterator[bytes]:
    """Yield the JSON that Chat Completions and Responses carry inside strings. It is decoded for the prompt."""
    calls = _objects(body.get("input"))
    for message in _objects(body.get("messages")):
        calls += _objects([message.get("function_call")])
        calls += _objects([call.get("function") for call in _objects(message.get("tool_calls"))])
    for call in calls:
        if isinstance(call.get("arguments"), str):
            yield call["arguments"].encode()


def _objects(value: Any) -> list[JsonObject]:
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]


def _portions(data: bytes) -> Iterator[bytes]:
    for start in range(0, len(data), _PORTION):
        yield data[start : start + _PORTION]


def _count_punctuation(text: bytes) -> int:
    return sum(map(text.count, b",[{"))


def _count_values(json_text: bytes) -> int:
    """Count the commas and opening brackets outside strings."""
    count = 0
    quotes = 0
    open_escape = b""
    for portion in _portions(json_text):
        text = (open_escape + portion).replace(b"\\\\", b"").replace(b'\\"', b"")
        open_escape = b"\\" if text.endswith(b"\\") else b""
        pieces = text.split(b'"')
        count += _count_punctuation(b"".join(pieces[quotes % 2 :: 2]))
        quotes += len(pieces) - 1
    return count


def _as_utf8(data: bytes) -> bytes:
    encoding = json.detect_encoding(data)
    if encoding.startswith("utf-8"):
        return data
    return data.decode(encoding, errors="replace").encode()


def _decode(data: bytes) -> Any:
    with suppress(ValueError):
        return msgspec.json.decode(data)
    with suppress(ValueError):
        return msgspec.json.decode(_mended(data))
    return _decode_leniently(data)


def _mended(data: bytes) -> bytearray:
    """Drop a byte-order mark, and replace the half emoji that JavaScript leaves of a cut string."""
    mended = bytearray()
    start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    while start < len(data):
        end = data.find(b" ", start + _PORTION) + 1 or len(data)  # no escape or character spans a space
        mended += without_lone_escapes(data[start:end].decode()).encode()
        start = end
    return mended


def _decode_leniently(data: bytes) -> Any:
    """Decode JSON in UTF-16 or with raw surrogates, or say what is wrong with it."""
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


def _too_many_values(what: str, limit: int) -> RequestError:
    message = f"{what} more than {limit} JSON values ({flag('max_values')})"
    return RequestError(message, code="request_too_large", status=413)


def _too_deep(max_depth: int) -> RequestError:
    return RequestError(f"the request body is nested more than {max_depth} levels deep ({flag('max_depth')})")
