"""The tools of a request's MCP servers, as the model is offered them."""

import asyncio
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

from msgspec.structs import replace

from descant.core.conversation import Conversation, Tool, ToolChoice
from descant.core.events import McpListed
from descant.core.mcp import McpServer, McpTool, McpUse, offered_name
from descant.errors import RequestError

if TYPE_CHECKING:
    from descant.server.rounds.mcp_session import McpSession

_PLAIN_NAME = re.compile(r"[\w./-]{1,128}")


class Offered(NamedTuple):
    server: McpServer
    tool: McpTool


class McpTools:
    def __init__(self, use: McpUse, listings: Sequence[Sequence[McpTool]]) -> None:
        self.use = use
        self.offered: dict[str, Offered] = {}
        self.news: list[McpListed] = []
        self.unknown_names: list[str] = []  # that the request allows, but no server has
        for server, listing in zip(use.servers, listings, strict=True):
            tools = tuple(filter(server.allowed.picks, listing))
            self.unknown_names += sorted(set(server.allowed.names or ()) - {tool.name for tool in listing})
            for tool in tools:
                self._offer(server, tool)
            if server.label not in use.listed:
                self.news.append(McpListed(server.label, tools))
        for call in use.approved:
            if offered_name(call.server, call.name) not in self.offered:
                raise RequestError(f"a call of {call.name!r} is approved, but no server offers it", param="tools")

    @classmethod
    async def fetch(cls, use: McpUse) -> Self:
        return cls(use, await asyncio.gather(*map(_listing_of, use.servers)))

    def added_to(self, conversation: Conversation) -> Conversation:
        for tool in conversation.tools:
            if tool.name in self.offered:
                raise RequestError(f"an MCP tool would also be offered to the model as {tool.name!r}", param="tools")
        tools = (*conversation.tools, *(_declared(name, offered) for name, offered in self.offered.items()))
        return replace(conversation, tools=tools, tool_choice=self._choice(conversation.tools))

    def _offer(self, server: McpServer, tool: McpTool) -> None:
        name = offered_name(server.label, tool.name)
        if name in self.offered or not _PLAIN_NAME.fullmatch(tool.name):
            problem = f"the MCP server {server.label} has a tool whose name is taken or unusable: {tool.name[:64]!r}"
            raise RequestError(problem, param="tools")
        self.offered[name] = Offered(server, tool)

    def _choice(self, own_tools: Sequence[Tool]) -> ToolChoice:
        choice = self.use.tool_choice
        if choice.allowed is None:
            return choice
        own_names = {tool.name for tool in own_tools}
        allowed = []
        for name in choice.allowed:
            meant = [] if name in own_names else self._meant_by(name)
            allowed += meant or [name]
        return replace(choice, allowed=tuple(allowed))

    def _meant_by(self, chosen: str) -> list[str]:
        """A request can choose a tool by its own name, or all the tools of a server."""
        return [
            name
            for name, (server, tool) in self.offered.items()
            if chosen in (tool.name, server.label, offered_name(server.label, ""))
        ]


def open_session(server: McpServer) -> "McpSession":
    from descant.server.rounds.mcp_session import McpSession  # which needs an extra

    return McpSession(server)


async def _listing_of(server: McpServer) -> list[McpTool]:
    session = open_session(server)
    try:
        return await session.list_tools()
    finally:
        session.close()


def _declared(name: str, offered: Offered) -> Tool:
    description = offered.tool.description
    if offered.server.description:
        description = f"{description}\n\nAbout its server: {offered.server.description}".lstrip()
    return Tool(name, description, offered.tool.input_schema, whole=True)
