"""The input items of a Responses request, as messages."""

from collections.abc import Callable
from typing import Any, ClassVar

from descant.api.digest import Digest, open_digest
from descant.api.responses import hosted_items, mcp_input
from descant.api.responses.client_tools import CLIENT_TOOLS, CommandOutput
from descant.api.responses.tools import Toolbox, flat_name
from descant.api.responses.updates import Updates
from descant.api.seal import Sealer
from descant.api.transcript import Transcript
from descant.config import flag
from descant.core.chat_shapes import arguments_text
from descant.core.content import Content, joined
from descant.core.conversation import Call, JsonObject, Role, free_form_arguments
from descant.core.intake import Intake, Wire
from descant.core.parts import PartReader, Parts
from descant.core.validate import Objects, convert
from descant.errors import RequestError

_MODELS_OWN = ("reasoning", "function_call", "custom_tool_call")
_OPENAI_CIPHERTEXT = "gAAAAA"  # how every Fernet token starts


class _Item(Wire, kw_only=True):
    id: Any = None
    call_id: str | None = None
    harmless: ClassVar[tuple[str, ...]] = ("caller", "created_by", "execution", "phase", "async", "parsed_arguments")


class _Message(_Item):
    role: Role
    content: Parts = None


class _AgentMessage(_Item):
    content: Parts = None
    author: str | None = None
    recipient: str | None = None


class _Part(Wire):
    text: str


class _Reasoning(_Item):
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None


class _Call(_Item, kw_only=True):
    call_id: str
    name: str
    namespace: str | None = None
    arguments: str | JsonObject | None = None
    input: str | None = None


class _ClientCall(_Item):
    action: JsonObject | None = None
    operation: JsonObject | None = None
    arguments: Any = None
    harmless: ClassVar = (*_Item.harmless, "environment")


class _Output(_Item):
    output: Parts | JsonObject = None
    name: str | None = None
    namespace: str | None = None
    status: str | None = None
    harmless: ClassVar = (*_Item.harmless, "acknowledged_safety_checks")


class _ShellOutput(_Item):
    output: list[CommandOutput] | None = None
    harmless: ClassVar = (*_Item.harmless, "max_output_length")


class _Tools(_Item):
    tools: Objects
    harmless: ClassVar = (*_Item.harmless, "role")


class _Compaction(_Item):
    encrypted_content: str


class _Time(_Item):
    current_time: str


class InputReader:
    def __init__(self, toolbox: Toolbox, sealer: Sealer, intake: Intake) -> None:
        self.transcript = Transcript()
        self.updates = Updates(toolbox, intake)
        self.mcp = mcp_input.McpHistory(self.transcript, intake)
        self.ends_in_trigger = False  # with which Codex asks for a compaction
        self._loaded: list[JsonObject] = []
        self._toolbox = toolbox
        self._sealer = sealer
        self._intake = intake

    def read(self, item: JsonObject, path: str) -> None:
        """Add one item to the transcript, or its tools to the toolbox."""
        kind = str(item.get("type") or "message")
        self.ends_in_trigger = kind == "compaction_trigger"
        if self.ends_in_trigger:
            return
        if kind in _MODELS_OWN or item.get("role") == "assistant":
            self.mcp.move_on()
        if kind in _READERS:
            _READERS[kind](self, item, path)
        elif kind in mcp_input.KINDS and self._toolbox.servers.are_allowed:
            self.mcp.read(item, path)
        elif kind == "item_reference":
            raise RequestError("only a server with a store can look up an item_reference", param=path)
        elif kind not in hosted_items.KINDS:
            raise RequestError(f"items of type {kind!r} are not supported", param=f"{path}.type")
        elif not hosted_items.read_hosted_item(kind, item, self.transcript):
            self._intake.ignore(f"{path}.{kind}")

    def digest(self) -> Digest:
        return self.transcript.digest(self._loaded, client_prunes=self.ends_in_trigger)

    def _compaction(self, item: JsonObject, path: str) -> None:
        digest = open_digest(self._intake.read(item, _Compaction, path).encrypted_content, self._sealer)
        if digest is None:
            problem = f"this summary is damaged, or from a server with another {flag('seal_keys')}"
            raise RequestError(problem, param=f"{path}.encrypted_content", code="invalid_encrypted_content")
        self.transcript.compact(digest)
        self._loaded = list(digest.tools)
        self._toolbox.load(self._loaded, path)
        self._toolbox.shelf.list_loaded()

    def _message(self, item: JsonObject, path: str) -> None:
        message = self._intake.read(item, _Message, path)
        content = PartReader(self._intake, message.role).read(message.content, f"{path}.content")
        self.transcript.add(message.role, content)

    def _agent_message(self, item: JsonObject, path: str) -> None:
        """Read what one of Codex's agents says to another. To the one that reads it, it is a user's message."""
        message = self._intake.read(item, _AgentMessage, path)
        parts = message.content or []
        if isinstance(parts, str):
            parts = [parts]
        heading = Content(f"Message from {message.author or 'another agent'} to {message.recipient or 'you'}:")
        contents = [self._agent_part(part, f"{path}.content[{index}]") for index, part in enumerate(parts)]
        self.transcript.add("user", joined([heading, *contents]))

    def _agent_part(self, part: JsonObject | str, path: str) -> Content:
        """Only OpenAI encrypts a message between agents. From any other server, the field holds the text itself."""
        if isinstance(part, str) or part.get("type") != "encrypted_content":
            return PartReader(self._intake, "user").read_part(part, path)
        text = convert(part.get("encrypted_content"), str, f"{path}.encrypted_content")
        if text.startswith(_OPENAI_CIPHERTEXT):
            self._intake.ignore(f"{path}.encrypted_content")
            return Content("[a part of this message is encrypted, and cannot be read]")
        return Content(self._sealer.open(text) or text)

    def _reasoning(self, item: JsonObject, path: str) -> None:
        """Take the text from the most trustworthy of the three fields that hold it. Clients keep different ones."""
        reasoning = self._intake.read(item, _Reasoning, path)
        text = self._sealer.open(reasoning.encrypted_content)
        if text is None:
            text = "\n".join(part.text for part in reasoning.content or ())
            text = text or "\n".join(part.text for part in reasoning.summary or ())
            if reasoning.encrypted_content and not text:
                self._intake.ignore(f"{path}.encrypted_content")
        self.transcript.assistant.reasoning.append(text)

    def _call(self, item: JsonObject, path: str) -> None:
        call = self._intake.read(item, _Call, path)
        arguments = arguments_text(call.arguments)
        if item["type"] == "custom_tool_call":
            arguments = free_form_arguments(call.input or "")
        self.transcript.add_call(Call(call.call_id, self._toolbox.called_name(call.name, call.namespace), arguments))

    def _client_call(self, item: JsonObject, path: str) -> None:
        call = self._intake.read(item, _ClientCall, path)
        client_tool = CLIENT_TOOLS[item["type"].removesuffix("_call")]
        arguments = getattr(call, client_tool.field)
        if isinstance(arguments, dict):
            arguments = client_tool.to_arguments(arguments)
        self.transcript.add_call(Call(call.call_id or "", client_tool.tool.name, arguments_text(arguments)))

    def _output(self, item: JsonObject, path: str) -> None:
        result = self._intake.read(item, _Output, path)
        reader = PartReader(self._intake, "tool")
        if isinstance(result.output, dict):
            content = reader.read_part(result.output, f"{path}.output")
        else:
            content = reader.read(result.output, f"{path}.output")
        if item["type"] == "apply_patch_call_output":
            status = Content("The patch failed." if result.status == "failed" else "The patch was applied.")
            content = joined(filter(any, [status, content]))
        call_id = result.call_id
        if item["type"] == "local_shell_call_output":
            call_id = call_id or str(result.id or "")
        self._add_result(call_id, content, flat_name(result.name or "a tool", result.namespace))

    def _shell_output(self, item: JsonObject, path: str) -> None:
        result = self._intake.read(item, _ShellOutput, path)
        text = "\n\n".join(command.as_text() for command in result.output or ())
        self._add_result(result.call_id, Content(text), "shell")

    def _search_output(self, item: JsonObject, path: str) -> None:
        result = self._intake.read(item, _Tools, path)
        self._loaded += result.tools
        self._add_result(result.call_id, self._toolbox.load(result.tools, f"{path}.tools"), "tool_search")

    def _add_result(self, call_id: str | None, content: Content, tool: str) -> None:
        """Codex's automations send results that answer no call. To the model, such a one is news from outside."""
        if call_id or self.transcript.awaits_result:
            self.transcript.add_result(call_id or "", content)
        else:
            self.transcript.add_result("", joined([Content(f"Output of {tool}:"), content]))

    def _additional_tools(self, item: JsonObject, path: str) -> None:
        tools = self._intake.read(item, _Tools, path).tools
        if not self.transcript.has_answer:
            self._toolbox.add(tools, f"{path}.tools")
        elif added := self._toolbox.read(tools, f"{path}.tools"):
            self._loaded += tools
            self.transcript.add("developer", self._toolbox.shelf.load(added))

    def _update(self, item: JsonObject, path: str) -> None:
        note = self.updates.apply(item, path)
        if note.text:
            self.transcript.add("developer", note)

    def _time(self, item: JsonObject, path: str) -> None:
        now = self._intake.read(item, _Time, path).current_time
        self.transcript.add("developer", Content(f"The current time is {now}."))


_READERS: dict[str, Callable[[InputReader, JsonObject, str], None]] = {
    "message": InputReader._message,
    "agent_message": InputReader._agent_message,
    "reasoning": InputReader._reasoning,
    "compaction": InputReader._compaction,
    "function_call": InputReader._call,
    "custom_tool_call": InputReader._call,
    **{client_tool.item_type: InputReader._client_call for client_tool in CLIENT_TOOLS.values()},
    "function_call_output": InputReader._output,
    "custom_tool_call_output": InputReader._output,
    "local_shell_call_output": InputReader._output,
    "apply_patch_call_output": InputReader._output,
    "computer_call_output": InputReader._output,
    "shell_call_output": InputReader._shell_output,
    "tool_search_output": InputReader._search_output,
    "additional_tools": InputReader._additional_tools,
    "configuration_update": InputReader._update,
    "current_time_reminder": InputReader._time,
}
