"""MCP servers whose tools Descant calls for the model, as a request declares them."""

from collections.abc import Mapping

from msgspec import Struct

from descant.core.conversation import JsonObject, ToolChoice


class McpTool(Struct, frozen=True):
    """A tool as its server lists it."""

    name: str
    description: str
    input_schema: JsonObject
    read_only: bool = False


class ToolFilter(Struct, frozen=True):
    """Picks the tools that fit all that it names."""

    names: frozenset[str] | None = None
    read_only: bool | None = None
    except_names: frozenset[str] = frozenset()

    def picks(self, tool: McpTool) -> bool:
        is_named = self.names is None or tool.name in self.names
        return is_named and self.read_only in (None, tool.read_only) and tool.name not in self.except_names


EVERY_TOOL = ToolFilter()
NO_TOOL = ToolFilter(frozenset())


class McpServer(Struct, frozen=True):
    label: str
    url: str
    headers: Mapping[str, str] = {}  # which hold the client's credentials
    description: str = ""
    allowed: ToolFilter = EVERY_TOOL
    trusted: ToolFilter = EVERY_TOOL  # these run without approval,
    guarded: ToolFilter = NO_TOOL  # unless they are also among these

    def needs_approval(self, tool: McpTool) -> bool:
        return self.guarded.picks(tool) or not self.trusted.picks(tool)

    def __repr__(self) -> str:
        return f"<MCP server {self.label}>"


class McpCall(Struct, frozen=True):
    id: str
    server: str  # its label
    name: str
    arguments: str
    approval_id: str | None = None  # of the request that the client has approved


class McpUse(Struct, frozen=True):
    """All that one request asks of MCP servers."""

    servers: tuple[McpServer, ...]
    tool_choice: ToolChoice  # which can be checked only once the servers have listed their tools
    approved: tuple[McpCall, ...] = ()  # and not yet run
    listed: frozenset[str] = frozenset()  # the servers whose tools the client has been told of
    most_calls: int | None = None


def offered_name(server: str, tool: str) -> str:
    """Give the name by which the model knows a tool. Without a tool, it stands for all those of the server."""
    return f"mcp__{server}__{tool}"
