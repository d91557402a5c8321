"""Request bodies that a client has compressed."""

import gzip
import io
import zlib
from collections.abc import Callable
from typing import IO

import zstandard

from descant.errors import RequestError


def _zstd(compressed: IO[bytes]) -> IO[bytes]:
    return zstandard.ZstdDecompressor().stream_reader(compressed, read_across_frames=True)


_OPENERS: dict[str, Callable[[IO[bytes]], IO[bytes] | gzip.GzipFile]] = {"gzip": gzip.open, "zstd": _zstd}


def read_encoding(header: str) -> str | None:
    """Give the compression that a Content-Encoding header names, if any."""
    encoding = header.strip().lower()
    if encoding in ("", "identity"):
        return None
    if encoding not in _OPENERS:
        message = f"a request body can be compressed with {' or '.join(_OPENERS)}, but not with {encoding!r}"
        raise RequestError(message, code="unsupported_encoding", status=415)
    return encoding


def decompress(data: bytes, encoding: str, most_bytes: int) -> bytes:
    """Give the first `most_bytes` of a body. A few bytes can stand for gigabytes, so no more is ever made."""
    try:
        with _OPENERS[encoding](io.BytesIO(data)) as stream:
            return stream.read(most_bytes)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError):
        raise RequestError(f"the request body is not valid {encoding}, as Content-Encoding says it is") from None
