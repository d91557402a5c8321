"""The tools of a Messages request, and the blocks that load or withdraw one."""

from typing import Any, ClassVar, Literal

from descant.api.mcp_servers import McpServers
from descant.api.messages.client_tools import Definition, definition_of
from descant.api.shelf import Shelf
from descant.core.content import Content
from descant.core.conversation import JsonObject, Tool
from descant.core.intake import Intake, Wire
from descant.core.tool_shapes import Declaration, check_declaration, read_tool
from descant.core.validate import convert
from descant.errors import RequestError

_HOSTED_SEARCH = "tool_search_tool"


class _ClientTool(Declaration, kw_only=True):
    name: str
    harmless: ClassVar = ("max_characters",)  # the client shortens a file to it


class _Reference(Wire):
    tool_name: str


class _Found(Wire):
    tool_references: list[_Reference] | None = None


class _ChangedTool(Wire):
    type: Literal["tool_reference", "tool_definition"]
    name: str = ""
    definition: JsonObject | None = None


class _Change(Wire):
    type: Literal["tool_addition", "tool_removal"]
    tool: _ChangedTool


class Toolbox:
    def __init__(self, declared: list[JsonObject], intake: Intake, servers: McpServers) -> None:
        self.shelf = Shelf()
        self.servers = servers
        self.changes: list[JsonObject] = []  # as blocks that would make the same changes again
        self._intake = intake
        # Where the model has no search to call, all that one would have found is shown from the start.
        has_hosted_search = any(str(tool.get("type")).startswith(_HOSTED_SEARCH) for tool in declared)
        can_load = not has_hosted_search and not all(tool.get("defer_loading") for tool in declared)
        for index, declaration in enumerate(declared):
            kind = str(declaration.get("type"))
            is_toolset = kind == "mcp_toolset" and declaration.get("mcp_server_name") in list(servers.declared)
            if is_toolset or servers.add_stand_in(kind, declaration, f"tools[{index}]"):
                continue
            deferred = bool(declaration.get("defer_loading"))
            if deferred and not can_load:
                intake.ignore("tools[].defer_loading")
            tool = self._read(declaration, f"tools[{index}]")
            if tool:
                self.shelf.declare(tool, deferred=deferred and can_load)

    def load_references(self, blocks: list[tuple[JsonObject, str]]) -> Content:
        """Read the `tool_reference` blocks with which a search answers, each with its path."""
        names = [self._intake.read(block, _Reference, path).tool_name for block, path in blocks]
        self.changes += [{"type": "tool_addition", "tool": {"type": "tool_reference", "name": name}} for name in names]
        return self._load(names)

    def show_found(self, result: Any, path: str) -> None:
        """Show the tools that Anthropic's own search found in an earlier turn."""
        references = convert(result, _Found, path).tool_references or ()
        self.shelf.show(reference.tool_name for reference in references)

    def change(self, block: JsonObject, path: str) -> Content:
        """Read a `tool_addition` or a `tool_removal`, and give the text that tells the model."""
        change = self._intake.read(block, _Change, path)
        self.changes.append(block)
        changed = change.tool
        if change.type == "tool_removal":
            return self.shelf.withdraw([changed.name])
        if changed.type == "tool_reference":
            return self._load([changed.name])
        if changed.definition is None:
            raise RequestError("this field is required", param=f"{path}.tool.definition")
        tool = self._read(changed.definition, f"{path}.tool.definition")
        if tool is None:
            return Content()
        return self.shelf.load([tool])

    def _load(self, names: list[str]) -> Content:
        """A tool may have gone since it was found, as when its MCP server is down. That must not block the session."""
        found = [tool for tool in map(self.shelf.find, names) if tool]
        gone = [name for name in names if self.shelf.find(name) is None]
        texts = []
        if found:
            texts.append(self.shelf.load(found).text)
        if gone:
            texts.append(self.shelf.withdraw(gone).text)
        return Content("\n".join(texts))

    def _read(self, declaration: JsonObject, path: str) -> Tool | None:
        kind = convert(declaration.get("type") or "custom", str, f"{path}.type")
        if kind in ("custom", "function"):
            return read_tool(declaration | {"type": None}, path, self._intake)
        definition = definition_of(kind)
        if definition is None:
            self._intake.skip_tool(kind)
            return None
        return self._client_tool(declaration, definition, path)

    def _client_tool(self, declaration: JsonObject, definition: Definition, path: str) -> Tool:
        declared = self._intake.read(declaration, _ClientTool, path)
        check_declaration(declared, path, self._intake)
        description = declared.description_with_examples(definition.description)
        return Tool(declared.name, description, definition.parameters, bool(declared.strict))
