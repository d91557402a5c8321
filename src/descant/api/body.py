"""A request's bytes as a JSON object."""

import codecs
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from descant.config import Limits, flag
from descant.core.conversation import JsonObject
from descant.core.counting import count_values, holds_more_values
from descant.core.large_json import levels
from descant.core.portions import PORTION
from descant.core.surrogates import without_lone_escapes, without_surrogates
from descant.errors import RequestError

WIDEST_OBJECT = 300_000  # keys; more than a `logit_bias` for every token of the largest vocabularies

_DEFAULT_LIMITS = Limits()


def read_body(data: bytes, limits: Limits = _DEFAULT_LIMITS, *, mend: bool = True) -> JsonObject:
    """Decode a request's body, or raise RequestError if it is no JSON object or is beyond the limits.

    Without `mend`, all but strict JSON in UTF-8 is a ValueError.
    """
    limit = limits.max_values
    if len(data) > limit and holds_more_values(_as_utf8(data), limit):
        raise _too_many_values("the request body holds", limit)
    try:
        body = _decode(data) if mend else msgspec.json.decode(data)
    except RecursionError:
        raise _too_deep(limits.max_depth) from None
    if not isinstance(body, dict):
        raise RequestError("the request body must be a JSON object")
    _check_depth(body, limits.max_depth)
    if len(data) > WIDEST_OBJECT:
        _check_width(body)
    if len(data) > limit and sum(map(count_values, _past_arguments(body))) > limit:
        raise _too_many_values("the arguments of the request's calls hold", limit)
    return body


def _check_depth(body: JsonObject, max_depth: int) -> None:
    for depth, _ in enumerate(levels(body), 1):
        if depth > max_depth:
            raise _too_deep(max_depth)


def _check_width(body: JsonObject) -> None:
    """A dict is grown and copied in single steps, which hold the GIL."""
    for level in levels(body):
        if any(type(value) is dict and len(value) > WIDEST_OBJECT for value in level):
            message = f"an object in the request body has more than {WIDEST_OBJECT} keys"
            raise RequestError(message, code="request_too_large", status=413)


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
        end = data.find(b" ", start + PORTION) + 1 or len(data)  # no escape or character spans a space
        mended += without_lone_escapes(data[start:end].decode()).encode()
        start = end
    return mended


def _decode_leniently(data: bytes) -> Any:
    """Decode JSON in UTF-16 or with raw surrogates, or say what is wrong with it."""
    try:
        text = json.dumps(json.loads(data), ensure_ascii=False, allow_nan=False)
        return msgspec.json.decode(without_surrogates(text))
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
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
