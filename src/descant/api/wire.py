"""The pieces that the three APIs write alike."""

import secrets

import msgspec

from descant.core.conversation import JsonObject
from descant.core.events import Logprob
from descant.core.packed_ids import encode_with_ids
from descant.errors import DescantError

encode = encode_with_ids

_OPENAI_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(16)


# Put these in a frame where a delta's text and sequence number go, and make a template of it with `template`.
TEXT = msgspec.Raw(b"\1")
NUMBER = msgspec.Raw(b"\2")


def template(frame: bytes) -> bytes:
    """Make a frame that is filled in with `%`. Encoding only the text of each delta is what keeps a token cheap."""
    return frame.replace(b"%", b"%%").replace(b"\1", b"%b").replace(b"\2", b"%d")


def openai_error(error: DescantError) -> JsonObject:
    kind = _OPENAI_ERROR_TYPES.get(error.status, "invalid_request_error")
    if error.status >= 500:
        kind = "server_error"
    return {"error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}}


def openai_logprob(entry: Logprob) -> JsonObject:
    return _logprob(entry) | {"top_logprobs": [_logprob(other) for other in entry.top]}


def _logprob(entry: Logprob) -> JsonObject:
    # JSON has no -Infinity; OpenAI writes this number for a token that is out of the question.
    logprob = max(entry.logprob, -9999.0)
    return {"token": entry.token.decode(errors="replace"), "logprob": logprob, "bytes": list(entry.token)}
