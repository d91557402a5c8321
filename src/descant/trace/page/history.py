"""A request's messages as Descant read them, with their images, their calls and the MCP servers of those."""

import re
from collections.abc import Iterator
from typing import Any

from descant.core.content import Image
from descant.core.conversation import JsonObject, Message
from descant.errors import RequestError
from descant.trace import layout
from descant.trace.asked import read_request
from descant.trace.page.images import Album, without_long_runs

_MCP_NAME = re.compile(r"mcp__(.+?)__.")
_SERVER_FIELDS = {"mcp_call": "server_label", "mcp_tool_use": "server_name"}


def history_of(trace: layout.Trace, album: Album) -> list[JsonObject]:
    try:
        messages = read_request(trace).conversation.messages
    except RequestError:
        return []
    request = trace.request
    items = [request.body.get("input"), request.body.get("messages")]
    if request.resolved:
        items += [request.resolved.history, request.resolved.input]
    servers = dict(_servers_by_call(items))
    return [_message(message, servers, album) for message in messages]


def mcp_server_of(tool: str) -> str:
    """Agents that connect to MCP servers themselves name each tool `mcp__SERVER__TOOL`."""
    found = _MCP_NAME.match(tool)
    return found[1] if found else ""


def _message(message: Message, servers: dict[str, str], album: Album) -> JsonObject:
    parts = [_part(part, album) for part in message.body.parts()]
    calls = [
        {
            "id": call.id,
            "name": call.name,
            "arguments": without_long_runs(call.arguments),
            "server": servers.get(call.id) or mcp_server_of(call.name),
        }
        for call in message.calls
    ]
    return {"role": message.role, "answers": message.call_id, "parts": parts, "calls": calls}


def _part(part: str | Image, album: Album) -> str | int:
    return album.from_source(part.source) if isinstance(part, Image) else without_long_runs(part)


def _servers_by_call(items: Any) -> Iterator[tuple[str, str]]:
    """Yield the id and the server of each call that another vendor's API made to an MCP server."""
    if isinstance(items, list):
        for item in items:
            yield from _servers_by_call(item)
    elif isinstance(items, dict):
        field = _SERVER_FIELDS.get(str(items.get("type")))
        if field:
            yield str(items.get("call_id") or items.get("id")), str(items.get(field) or "unnamed")
        yield from _servers_by_call(items.get("content"))
