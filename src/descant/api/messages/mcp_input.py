"""The `mcp_servers` of a Messages request, with the `mcp_toolset` tools that say which of their tools to offer."""

from typing import Literal

from descant.api.mcp_servers import McpServers, bearer
from descant.config import flag
from descant.core.conversation import JsonObject
from descant.core.intake import Intake, Wire
from descant.core.mcp import EVERY_TOOL, NO_TOOL, McpServer, ToolFilter
from descant.errors import RequestError


class _Configuration(Wire):
    """The older way to choose tools."""

    enabled: bool | None = None
    allowed_tools: list[str] | None = None


class ServerDefinition(Wire):
    name: str
    url: str
    type: Literal["url"] = "url"
    authorization_token: str | None = None
    tool_configuration: _Configuration | None = None


class _Config(Wire):
    enabled: bool | None = None


class _Toolset(Wire):
    mcp_server_name: str
    default_config: _Config | None = None
    configs: dict[str, _Config] | None = None


def read_servers(
    definitions: list[ServerDefinition], tools: list[JsonObject], servers: McpServers, intake: Intake
) -> None:
    if not definitions:
        return
    if not servers.are_allowed:
        raise RequestError(f"this server was started without {flag('mcp_servers')}", param="mcp_servers")
    allowed = {definition.name: _configured(definition.tool_configuration) for definition in definitions}
    for index, tool in enumerate(tools):
        if tool.get("type") == "mcp_toolset":
            toolset = intake.read(tool, _Toolset, f"tools[{index}]")
            if toolset.mcp_server_name not in allowed:
                raise RequestError("mcp_servers has none of this name", param=f"tools[{index}].mcp_server_name")
            allowed[toolset.mcp_server_name] = _enabled(toolset)
    for index, definition in enumerate(definitions):
        headers = bearer(definition.authorization_token)
        server = McpServer(definition.name, definition.url, headers, allowed=allowed[definition.name])
        servers.add(server, f"mcp_servers[{index}]", label_field="name", url_field="url")


def _configured(configuration: _Configuration | None) -> ToolFilter:
    if configuration and configuration.enabled is False:
        return NO_TOOL
    if configuration and configuration.allowed_tools is not None:
        return ToolFilter(frozenset(configuration.allowed_tools))
    return EVERY_TOOL


def _enabled(toolset: _Toolset) -> ToolFilter:
    configs = toolset.configs or {}
    if toolset.default_config and toolset.default_config.enabled is False:
        return ToolFilter(frozenset(name for name, config in configs.items() if config.enabled))
    return ToolFilter(except_names=frozenset(name for name, config in configs.items() if config.enabled is False))
