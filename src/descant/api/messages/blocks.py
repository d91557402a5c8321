"""The messages of a Messages request, whose blocks hold reasoning, calls and results."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, ClassVar, Literal, TypeAlias

from msgspec.structs import replace

from descant.api import fields, foreign
from descant.api.digest import Digest, open_digest
from descant.api.messages.tools import Toolbox
from descant.api.seal import Sealer
from descant.api.transcript import Transcript
from descant.core.chat_shapes import arguments_text
from descant.core.content import Content, joined
from descant.core.conversation import Call, JsonObject, Role
from descant.core.intake import Intake, Wire
from descant.core.mcp import offered_name
from descant.core.parts import PartReader, Parts
from descant.core.validate import Objects

_Placed: TypeAlias = tuple[JsonObject, str]  # a block, and its path

_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_TOOL_CHANGES = ("tool_addition", "tool_removal")
# Anthropic's records of which model answered, and of what an MCP server offered. The model was never shown them.
_RECORDS = ("fallback", "mcp_tool_listing")
_REMINDER = "<system-reminder>"


class _Effort(Wire):
    effort: fields.Effort | None = None


class _Message(Wire):
    role: Literal["user", "assistant", "system"]
    content: str | Objects | None = None
    clear_at: Literal["next_user_message", "never"] | None = None
    output_config: _Effort | None = None
    continues: bool = False  # on a thread's stored reply to an answer that the client had begun


class _Thinking(Wire):
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None  # all that a redacted block has


class _ToolUse(Wire):
    id: str
    name: str
    input: JsonObject | str | None = None
    server_name: str | None = None
    harmless: ClassVar = ("caller", "toolset_name")


class _Compaction(Wire):
    content: str | None = None
    encrypted_content: str | None = None
    signature: str | None = None
    tool_changes: Objects | None = None


class _ToolResult(Wire):
    tool_use_id: str
    content: Parts = None
    is_error: bool | None = None
    status: Any = None
    harmless: ClassVar = ("toolset_name",)


class _HostedResult(Wire):
    tool_use_id: str
    content: Any = None
    harmless: ClassVar = ("caller",)


class TurnReader:
    def __init__(self, toolbox: Toolbox, sealer: Sealer, intake: Intake, *, from_claude_code: bool) -> None:
        self._from_claude_code = from_claude_code
        self.transcript = Transcript()
        self.effort: fields.Effort | None = None  # as a system message has set it for this turn
        self._toolbox = toolbox
        self._sealer = sealer
        self._intake = intake

    def read(self, earlier: Sequence[Any], sent: Sequence[Any]) -> None:
        """Read the messages of a thread's earlier turns, and then those of the request."""
        values = [*earlier, *sent]
        last_user = _last_user(values)
        for index, value in enumerate(values):
            path = "thread" if index < len(earlier) else f"messages[{index - len(earlier)}]"
            message = self._intake.read(value, _Message, path)
            is_past = index < last_user
            if message.output_config and not is_past:
                self.effort = message.output_config.effort
            is_cleared = is_past and message.role == "system" and message.clear_at == "next_user_message"
            self._read_message(message, path, is_cleared=is_cleared)

    def _read_message(self, message: _Message, path: str, *, is_cleared: bool) -> None:
        if not isinstance(message.content, list):
            is_silent = is_cleared or (message.role == "system" and not message.content)
            if not is_silent:
                self.transcript.add(message.role, Content(message.content or ""))
            return
        blocks = [(block, f"{path}.content[{index}]") for index, block in enumerate(message.content)]
        if is_cleared:
            blocks = [(block, place) for block, place in blocks if block.get("type") in _TOOL_CHANGES]
        if message.role == "assistant":
            if message.continues and blocks and blocks[0][0].get("type") == "text":
                self.transcript.continue_text(self._read_part("assistant", *blocks.pop(0)))
            for block, place in blocks:
                self._read_assistant_block(block, place)
        else:
            self._read_blocks(message.role, blocks)

    def _read_blocks(self, role: Role, blocks: list[_Placed]) -> None:
        """Read a message that is not the assistant's."""
        follows_result = False
        for are_results, group in groupby(blocks, lambda placed: placed[0].get("type") == "tool_result"):
            run = list(group)
            if are_results:
                for block, path in run:
                    self.transcript.add_result(*self._read_result(block, path))
                follows_result = True
                continue
            content = joined(self._read_part(role, block, path) for block, path in run)
            if follows_result and (self._from_claude_code or all(_is_reminder(block) for block, _ in run)):
                self.transcript.extend_last(content)  # as a user's message it would end the tool loop
            else:
                self.transcript.add(role, content)

    def _read_part(self, role: Role, block: JsonObject, path: str) -> Content:
        if block.get("type") in _TOOL_CHANGES:
            return self._toolbox.change(block, path)
        return PartReader(self._intake, role).read_part(block, path)

    def _read_assistant_block(self, block: JsonObject, path: str) -> None:
        kind = str(block.get("type"))
        if kind in ("thinking", "redacted_thinking"):
            self._read_thinking(block, path)
        elif kind in _CALLS:
            use = self._intake.read(block, _ToolUse, path)
            name = use.name
            if use.server_name and use.server_name in self._toolbox.servers.declared:
                name = offered_name(use.server_name, name)
            self.transcript.add_call(Call(use.id, name, arguments_text(use.input)))
        elif kind == "compaction":
            self._read_compaction(block, path)
        elif kind == "mcp_tool_result":
            self.transcript.add_hosted_result(*self._read_result(block, path))
        elif kind.endswith("_tool_result"):
            self._read_hosted_result(block, path)
        elif kind in _RECORDS:
            self._intake.ignore(f"{path}.{kind}")
        else:
            self.transcript.add("assistant", self._read_part("assistant", block, path))

    def _read_compaction(self, block: JsonObject, path: str) -> None:
        """Another server's block has its summary in the open. One without a summary stands for nothing."""
        given = self._intake.read(block, _Compaction, path)
        if not given.content:
            return
        digest = open_digest(given.encrypted_content or given.signature, self._sealer)
        digest = digest or Digest(descant_compaction=1, tools=tuple(given.tool_changes or ()))
        self.transcript.compact(replace(digest, summary=given.content))
        self._toolbox.changes.clear()
        for change in digest.tools:
            self._toolbox.change(change, f"{path}.tool_changes")
        self._toolbox.shelf.list_loaded()

    def _read_hosted_result(self, block: JsonObject, path: str) -> None:
        result = self._intake.read(block, _HostedResult, path)
        if block["type"] == "tool_search_tool_result":
            self._toolbox.show_found(result.content, f"{path}.content")
        self.transcript.add_hosted_result(result.tool_use_id, Content(foreign.as_text(result.content)))

    def _read_thinking(self, block: JsonObject, path: str) -> None:
        thinking = self._intake.read(block, _Thinking, path)
        seal = thinking.signature or thinking.data
        text = self._sealer.open(seal)
        if text is None:
            text = thinking.thinking or ""
            if seal and not text:
                self._intake.ignore(f"{path}.{block['type']}")
        self.transcript.assistant.reasoning.append(text)

    def _read_result(self, block: JsonObject, path: str) -> tuple[str, Content]:
        """Give the id of the call that a result answers, and its content."""
        result = self._intake.read(block, _ToolResult, path)
        content = self._read_result_content(result.content, f"{path}.content")
        # No template has a place for the status, and the model must not take a failure for a result.
        if result.is_error or result.status == "failed":
            content = joined([Content("Error: "), content], "")
        elif result.status == "running":
            content = joined([Content("Still running: "), content], "")
        return result.tool_use_id, content

    def _read_result_content(self, parts: Parts, path: str) -> Content:
        if not isinstance(parts, list):
            return Content(parts or "")
        reader = PartReader(self._intake, "tool")
        contents = []
        references = []
        for index, part in enumerate(parts):
            if isinstance(part, dict) and part.get("type") == "tool_reference":
                references.append((part, f"{path}[{index}]"))
            else:
                contents.append(reader.read_part(part, f"{path}[{index}]"))
        if references:
            contents.append(self._toolbox.load_references(references))
        return joined(contents)


def _is_reminder(block: JsonObject) -> bool:
    """Agents add notes of their own to a tool's result, as text that looks like the user's."""
    text = block.get("text")
    return isinstance(text, str) and text.lstrip().startswith(_REMINDER)


def _last_user(messages: Sequence[Any]) -> int:
    for index in reversed(range(len(messages))):
        if isinstance(messages[index], dict) and messages[index].get("role") == "user":
            return index
    return -1
