"""The requests of /v1/conversations."""

import time
from typing import Annotated, ClassVar, TypeAlias

from msgspec import Meta

from descant.api.base import Options
from descant.api.mcp_servers import McpServers
from descant.api.responses.input import InputReader
from descant.api.responses.tools import Toolbox
from descant.api.wire import new_id
from descant.core.conversation import JsonObject
from descant.core.intake import Intake, Wire

_Key: TypeAlias = Annotated[str, Meta(max_length=64)]
_Value: TypeAlias = Annotated[str, Meta(max_length=512)]
_Metadata: TypeAlias = Annotated[dict[_Key, _Value], Meta(max_length=16)]
_Items: TypeAlias = Annotated[list[JsonObject], Meta(max_length=20)]


class Creation(Wire):
    items: _Items | None = None
    metadata: _Metadata | None = None
    harmless: ClassVar = ("safety_identifier",)


class Update(Wire):
    metadata: _Metadata | None


class NewItems(Wire):
    items: _Items


def new_conversation(metadata: dict[str, str]) -> JsonObject:
    return {"id": new_id("conv_"), "object": "conversation", "created_at": int(time.time()), "metadata": metadata}


def check_items(items: list[JsonObject], options: Options, intake: Intake) -> None:
    """Read items as a response would, since one that cannot be read would fail every later turn."""
    toolbox = Toolbox(intake, McpServers(options.mcp_servers, intake))
    reader = InputReader(toolbox, options.sealer, intake)
    for place, item in enumerate(items):
        reader.read(item, f"items[{place}]")
