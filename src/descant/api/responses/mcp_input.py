"""The `mcp` tool of a Responses request, and the items that its calls and approvals leave in a conversation."""

from typing import Any, ClassVar, Literal

from descant.api import foreign
from descant.api.mcp_servers import McpServers, bearer
from descant.api.transcript import Transcript
from descant.api.wire import new_id
from descant.core.chat_shapes import arguments_text
from descant.core.content import Content
from descant.core.conversation import Call, JsonObject
from descant.core.intake import Intake, Wire
from descant.core.mcp import EVERY_TOOL, NO_TOOL, McpCall, McpServer, ToolFilter, offered_name
from descant.errors import RequestError

CREDENTIALS = ("authorization", "headers")
KINDS = ("mcp_list_tools", "mcp_call", "mcp_approval_request", "mcp_approval_response")


class _Filter(Wire, forbid_unknown_fields=True):
    """A mistyped key would let more tools run than were meant."""

    tool_names: list[str] | None = None
    read_only: bool | None = None


class _Approvals(Wire):
    always: _Filter | None = None
    never: _Filter | None = None


class _Tool(Wire):
    server_label: str
    server_url: str = ""
    server_description: str | None = None
    authorization: str | None = None
    headers: dict[str, str] | None = None
    allowed_tools: list[str] | _Filter | None = None
    require_approval: Literal["always", "never"] | _Approvals | None = None
    refused: ClassVar = dict.fromkeys(("connector_id", "tunnel_id"), "give the server's address as server_url")


class _Use(Wire):
    id: str
    server_label: str
    name: str
    arguments: str | JsonObject | None = None
    approval_request_id: str | None = None
    output: str | None = None
    error: Any = None


class _Answer(Wire):
    approval_request_id: str
    approve: bool
    reason: str | None = None


def read_server(declaration: JsonObject, path: str, servers: McpServers, intake: Intake) -> None:
    tool = intake.read(declaration, _Tool, path)
    allowed = tool.allowed_tools
    if isinstance(allowed, list):
        allowed = _Filter(allowed)
    approvals = tool.require_approval
    trusted = EVERY_TOOL if approvals == "never" else NO_TOOL
    guarded = NO_TOOL
    if isinstance(approvals, _Approvals):
        trusted = _filter(approvals.never, NO_TOOL)
        guarded = _filter(approvals.always, NO_TOOL)
    headers = {name.lower(): value for name, value in (tool.headers or {}).items()} | bearer(tool.authorization)
    description = tool.server_description or ""
    server = McpServer(
        tool.server_label, tool.server_url, headers, description, _filter(allowed, EVERY_TOOL), trusted, guarded
    )
    servers.add(server, path, label_field="server_label", url_field="server_url")


def _filter(given: _Filter | None, otherwise: ToolFilter) -> ToolFilter:
    if given is None or given == _Filter():
        return otherwise
    names = None if given.tool_names is None else frozenset(given.tool_names)
    return ToolFilter(names, given.read_only)


class McpHistory:
    def __init__(self, transcript: Transcript, intake: Intake) -> None:
        self.listed: set[str] = set()
        self.approved: dict[str, McpCall] = {}  # and not yet run
        self.awaits_approval = False
        self._run: set[str | None] = set()
        self._asked: dict[str, _Use] = {}
        self._transcript = transcript
        self._intake = intake

    def read(self, item: JsonObject, path: str) -> None:
        match item["type"]:
            case "mcp_list_tools":
                self.listed.add(str(item.get("server_label")))
            case "mcp_approval_request":
                asked = self._intake.read(item, _Use, path)
                self._asked[asked.id] = asked
                self.awaits_approval = True
            case "mcp_approval_response":
                self._read_answer(self._intake.read(item, _Answer, path), path)
            case _:
                call = self._intake.read(item, _Use, path)
                self.approved.pop(call.approval_request_id or "", None)
                self._run.add(call.approval_request_id)
                self._add(call, _result_of(call))

    def move_on(self) -> None:
        """The model has spoken since, so an earlier approval has had its turn, and must not run a tool now."""
        self.approved.clear()
        self.awaits_approval = False

    def _read_answer(self, answer: _Answer, path: str) -> None:
        asked = self._asked.pop(answer.approval_request_id, None)
        if asked is None and not path.startswith("input"):
            return  # a conversation gets its items in batches, and can hold an answer twice
        if asked is None:
            raise RequestError("no earlier item awaits this approval", param=f"{path}.approval_request_id")
        self.awaits_approval = bool(self._asked)
        if asked.id in self._run:
            return
        if answer.approve:
            arguments = arguments_text(asked.arguments)
            self.approved[asked.id] = McpCall(new_id("mcp_"), asked.server_label, asked.name, arguments, asked.id)
        else:
            self._add(asked, f"The user did not allow this call. {answer.reason or ''}".rstrip())

    def _add(self, use: _Use, result: str) -> None:
        self._transcript.add_call(Call(use.id, offered_name(use.server_label, use.name), arguments_text(use.arguments)))
        self._transcript.add_hosted_result(use.id, Content(result))


def _result_of(call: _Use) -> str:
    error = call.error
    if not error:
        return call.output or ""
    if isinstance(error, dict):
        error = error.get("content") or error.get("message")
    return f"Error: {foreign.as_text(error)}"
