"""The tools of a Responses request. A model knows only a flat list of functions, so the other kinds become those."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal, NamedTuple

from msgspec.structs import replace

from descant.api.mcp_servers import McpServers
from descant.api.responses.client_tools import CLIENT_TOOLS
from descant.api.responses.mcp_input import CREDENTIALS, read_server
from descant.api.shelf import Shelf
from descant.core.content import Content
from descant.core.conversation import JsonObject, Tool
from descant.core.intake import Intake, Wire
from descant.core.mcp import offered_name
from descant.core.tool_shapes import Declaration, check_declaration, read_tool
from descant.core.validate import Objects, convert
from descant.errors import RequestError

_DEFAULT_NAMESPACE = "functions"


class Address(NamedTuple):
    """How the client knows a tool."""

    name: str
    namespace: str | None = None
    kind: str = "function"  # or custom, or one of the tools that OpenAI defines


class _Declared(NamedTuple):
    tool: Tool
    deferred: bool


class _Namespace(Wire):
    name: str
    tools: Objects
    description: str | None = None


class _Skill(Wire):
    name: str
    description: str
    path: str


class _Environment(Wire):
    skills: list[_Skill] | None = None


class _ClientTool(Declaration, kw_only=True):
    description: str | None = None
    parameters: JsonObject | None = None
    environment: _Environment | None = None
    harmless: ClassVar = ("execution",)


class _Reference(Wire):
    type: Literal["function", "custom", "namespace", "shell", "local_shell", "apply_patch", "tool_search"]
    name: str | None = None
    namespace: str | None = None


class Toolbox:
    def __init__(self, intake: Intake, servers: McpServers) -> None:
        self.shelf = Shelf()
        self.servers = servers
        self._intake = intake
        self._addresses: dict[str, Address] = {}
        self._deferred: list[str] = []
        self._own_namespaces: set[str] = set()

    def add(self, declared: Any, path: str) -> list[JsonObject]:
        """Add tools to the prompt's list, and give them as the response repeats them: without those skipped."""
        echoed: list[JsonObject] = []
        for tool, deferred in self._read_all(declared, path, echoed):
            self.shelf.declare(tool, deferred=deferred)
            if deferred:
                self._defer(tool.name)
        return echoed

    def read(self, declared: Any, path: str) -> list[Tool]:
        """Read tools that an item of the input declares, for the caller to load."""
        return [tool for tool, _ in self._read_all(declared, path, [])]

    def load(self, declared: Any, path: str) -> Content:
        return self.shelf.load(self.read(declared, path))

    def settle(self) -> None:
        """Show the deferred tools after all, unless the model has a search that the client runs."""
        can_load = any(address.kind == "tool_search" for address in self._addresses.values())
        if self._deferred and not can_load:
            self._intake.ignore("tools[].defer_loading")
            self.shelf.show(self._deferred)

    def address(self, flat_name: str) -> Address:
        address = self._addresses.get(flat_name) or Address(flat_name)
        if flat_name in self._own_namespaces:
            return address._replace(namespace=address.name)
        return address

    def called_name(self, name: str, namespace: str | None) -> str:
        """Give the flat name of the tool that a call in the history names."""
        if namespace == name and name in self._own_namespaces:
            return name
        return flat_name(name, namespace)

    def chosen_name(self, reference: JsonObject, path: str) -> str:
        """Give the flat name of a tool that `tool_choice` names. Its namespace may be left out if only one has it."""
        label = self._server_named(reference)
        if label:
            return offered_name(label, str(reference.get("name") or ""))
        chosen = convert(reference, _Reference, path)
        if chosen.type in CLIENT_TOOLS:
            return chosen.type
        if chosen.name is None:
            raise RequestError("this field is required", param=f"{path}.name")
        name = self.called_name(chosen.name, chosen.namespace)
        self.shelf.spend(len(self._addresses))
        others = [flat for flat, address in self._addresses.items() if address.name == name]
        if name not in self._addresses and len(others) == 1:
            return others[0]
        return name

    def names_of(self, reference: JsonObject, path: str) -> list[str]:
        """Give the flat names of the tools that a reference means. There are none for a hosted tool."""
        kind = str(reference.get("type"))
        if kind == "namespace":
            self.shelf.spend(len(self._addresses))
            return [flat for flat, address in self._addresses.items() if address.namespace == reference.get("name")]
        if kind in ("function", "custom", *CLIENT_TOOLS):
            return [self.chosen_name(reference, path)]
        self._intake.skip_tool(kind)
        return []

    def _server_named(self, reference: JsonObject) -> str | None:
        kind = str(reference.get("type"))
        label = str(reference.get("server_label")) if kind == "mcp" else self.servers.stand_in_for(kind)
        return label if label in self.servers.declared else None

    def _read_server(self, kind: str, declaration: JsonObject, path: str, *, is_top: bool) -> bool:
        """Take a tool that an MCP server runs, and say whether it is one."""
        if not is_top:
            if kind == "mcp" and any(map(declaration.get, CREDENTIALS)):
                raise RequestError("its credentials would be stored here; declare it directly in tools", param=path)
            return False
        if kind == "mcp" and self.servers.are_allowed:
            read_server(declaration, path, self.servers, self._intake)
            return True
        return self.servers.add_stand_in(kind, declaration, path)

    def _defer(self, name: str) -> None:
        """To OpenAI and its Agents SDK, a deferred function outside any namespace is in one of its own name."""
        self._deferred.append(name)
        if self._addresses[name] == Address(name):
            self._own_namespaces.add(name)

    def _read_all(
        self, declared: Any, path: str, echoed: list[JsonObject], namespace: _Namespace | None = None
    ) -> Iterator[_Declared]:
        declarations = convert(declared, list[JsonObject], path)
        names = {str(declaration.get("name")) for declaration in declarations}
        for index, declaration in enumerate(declarations):
            place = f"{path}[{index}]"
            kind = convert(declaration.get("type") or "function", str, f"{place}.type")
            if kind == "namespace":
                yield from self._read_namespace(declaration, place, echoed, namespace)
                continue
            if self._read_server(kind, declaration, place, is_top=path == "tools"):
                echoed.append({name: value for name, value in declaration.items() if name not in CREDENTIALS})
                continue
            tool = self._read_one(kind, declaration, place)
            if tool is None or (kind in CLIENT_TOOLS and kind in names):  # the client has a function in its place
                self._intake.skip_tool(kind)
                continue
            offered = self._offer(tool, kind, namespace, first=not echoed)
            echoed.append(_echo(kind, tool, declaration))
            yield _Declared(offered, bool(declaration.get("defer_loading")))

    def _read_namespace(
        self, declaration: JsonObject, path: str, echoed: list[JsonObject], outer: _Namespace | None
    ) -> Iterator[_Declared]:
        if outer:
            raise RequestError("a namespace cannot hold another", param=f"{path}.type")
        namespace = self._intake.read(declaration, _Namespace, path)
        members: list[JsonObject] = []
        yield from self._read_all(namespace.tools, f"{path}.tools", members, namespace)
        echoed.append(declaration | {"description": namespace.description or "", "tools": members})

    def _read_one(self, kind: str, declaration: JsonObject, path: str) -> Tool | None:
        if kind in ("function", "custom"):
            return replace(read_tool(declaration, path, self._intake), source=None)
        if kind not in CLIENT_TOOLS or _is_hosted(kind, declaration):
            return None
        declared = self._intake.read(declaration, _ClientTool, path)
        check_declaration(declared, path, self._intake)
        tool = CLIENT_TOOLS[kind].tool
        description = declared.description or tool.description
        if declared.environment and declared.environment.skills:
            description += _describe_skills(declared.environment.skills)
        if kind == "tool_search" and declared.parameters:
            tool = replace(tool, parameters=declared.parameters)
        return replace(tool, description=description)

    def _offer(self, tool: Tool, kind: str, namespace: _Namespace | None, *, first: bool) -> Tool:
        """Name a tool for the model. The `first` of a namespace also carries the namespace's description."""
        address = Address(tool.name, namespace.name if namespace else None, kind)
        name = flat_name(tool.name, address.namespace)
        description = tool.description
        if namespace and namespace.description and first:
            description = f"{description}\n\nAbout the {namespace.name} tools: {namespace.description}".lstrip()
        if self._addresses.setdefault(name, address) != address:
            raise RequestError(f"two different tools would both be offered to the model as {name!r}", param="tools")
        return replace(tool, name=name, description=description)


def flat_name(name: str, namespace: str | None) -> str:
    """Give the name by which the model knows a tool."""
    if namespace and namespace != _DEFAULT_NAMESPACE:
        return f"{namespace}__{name}"
    return name


def _is_hosted(kind: str, declaration: JsonObject) -> bool:
    """A search and a shell can be run by either side."""
    if kind == "tool_search":
        return declaration.get("execution") != "client"
    environment = declaration.get("environment")
    return isinstance(environment, dict) and environment.get("type") != "local"


def _describe_skills(skills: list[_Skill]) -> str:
    lines = [f"- {skill.name} ({skill.path}): {skill.description}" for skill in skills]
    return "\n".join(["\n\nThese skills are installed. Before you use one, read the SKILL.md in its folder.", *lines])


def _echo(kind: str, tool: Tool, declaration: JsonObject) -> JsonObject:
    if kind != "function":
        return declaration
    known = {"name": tool.name, "description": tool.description or None, "parameters": tool.parameters}
    return {"type": "function"} | known | {"strict": tool.strict}
