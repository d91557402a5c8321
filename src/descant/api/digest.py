"""What a compaction leaves of a conversation. It travels in a seal, as JSON, so that it needs no store."""

from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from descant.api.seal import Sealer
from descant.core.conversation import JsonObject


class OpenCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str


class Digest(Struct, frozen=True, kw_only=True):
    """Clients store this, so every later release must read it."""

    descant_compaction: Literal[1]
    summary: str = ""
    calls: tuple[OpenCall, ...] = ()  # that await their results
    tools: tuple[JsonObject, ...] = ()  # that messages had loaded or withdrawn, in the API's own shape
    client_prunes: bool = False  # so any user's messages that it still sends before this are meant to be read

    def sealed(self, summary: str, sealer: Sealer) -> str:
        return sealer.seal(msgspec.json.encode(replace(self, summary=summary)).decode())


def open_digest(seal: str | None, sealer: Sealer) -> Digest | None:
    try:
        return msgspec.json.decode(sealer.open(seal) or "", type=Digest)
    except msgspec.DecodeError:
        return None
