"""JSON values, each stored once per owner under a digest of its bytes."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
import sqlalchemy as sa

from descant.core.apart import TooCostlyError
from descant.core.bulk import LONG_TEXT
from descant.core.counting import has_more_punctuation
from descant.core.heavy_json import encode_gradually
from descant.core.large_json import decode_apart, is_quick, tree_of
from descant.store.schema import contents, entries, large_fields
from descant.store.statements import batches, insert_missing

_DIGEST_BYTES = 20
_FEW_VALUES = 2000

_WANTED = contents.c.digest.in_(sa.bindparam("digests", expanding=True))
_KNOWN = sa.select(contents.c.digest).where(_WANTED)
_DELETE_UNUSED = contents.delete().where(
    _WANTED,
    ~sa.exists().where(entries.c.content == contents.c.digest),
    ~sa.exists().where(large_fields.c.content == contents.c.digest),
)


def encode(value: Any) -> bytes:
    try:
        return encode_gradually(value)
    except UnicodeEncodeError:  # A lone surrogate, which only the slower library can carry.
        return json.dumps(value, ensure_ascii=False).encode(errors="surrogatepass")


def decode(data: bytes) -> Any:
    """A client chooses what is stored, so it may be as slow to decode as a request."""
    if not has_more_punctuation(data, _FEW_VALUES) and len(data) < LONG_TEXT:
        return _decode(data)
    if not is_quick(data):
        with suppress(TooCostlyError):  # what was stored must still open
            return decode_apart(_decode, data)[0]
    value = _decode(data)
    tree_of(value)  # which hides it from the garbage collector
    return value


def _decode(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except (UnicodeDecodeError, msgspec.DecodeError):
        return json.loads(data.decode(errors="surrogatepass"))


class Owner:
    """Makes one owner's keys. The name itself is never stored."""

    def __init__(self, name: str) -> None:
        self.key = hashlib.sha256(name.encode(errors="surrogatepass")).digest()[:_DIGEST_BYTES]

    def digest(self, data: bytes) -> bytes:
        hasher = hashlib.sha256(self.key)
        hasher.update(data)
        return hasher.digest()[:_DIGEST_BYTES]

    def key_for(self, identifier: str) -> bytes:
        return self.digest(identifier.encode(errors="surrogatepass"))


def add(connection: sa.Connection, values: dict[bytes, bytes]) -> None:
    # In one order for all, so that two saves cannot wait for each other.
    for digests in batches(sorted(values)):
        known = set(connection.scalars(_KNOWN, {"digests": digests}))
        rows = [{"digest": digest, "json": values[digest]} for digest in digests if digest not in known]
        insert_missing(connection, contents, rows)


def release(connection: sa.Connection, digests: Iterable[bytes]) -> None:
    """Remove those of `digests` that nothing points at any more."""
    for batch in batches(list(digests)):
        connection.execute(_DELETE_UNUSED, {"digests": batch})
