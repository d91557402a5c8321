"""A Messages request as a Conversation."""

import re
from typing import Any, ClassVar, Literal

from descant.api import fields
from descant.api.base import Options, Request
from descant.api.mcp_servers import McpServers
from descant.api.messages.blocks import TurnReader
from descant.api.messages.client_tools import definition_of
from descant.api.messages.context_edits import CompactNow, ContextManagement, read_edits
from descant.api.messages.encoder import MessagesEncoder
from descant.api.messages.mcp_input import ServerDefinition, read_servers
from descant.api.messages.thread import Thread, ThreadPast, inherited_fields
from descant.api.messages.tools import Toolbox
from descant.core.content import Content
from descant.core.conversation import Conversation, JsonObject, Message, ToolChoice
from descant.core.intake import Intake, Wire
from descant.core.mcp import McpUse
from descant.core.parts import PartReader, Parts
from descant.core.validate import Objects
from descant.errors import RequestError

_OWN_FIELDS = ("system", "stop_sequences", "thinking", "output_config", "thread")
_OWN_BLOCKS = ("tool_use", "tool_result", "thinking", "server_tool_use")
# Claude Code puts this line first, for Anthropic's accounts. It changes, so it would keep every cache from matching.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n?")
_NO_PAST = ThreadPast()


class _ToolChoice(Wire):
    type: Literal["auto", "any", "tool", "none"] | None = None
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class _Thinking(Wire):
    type: Literal["enabled", "disabled", "adaptive", "between_tools"]
    budget_tokens: fields.Budget | None = None
    display: str | None = None
    harmless: ClassVar = ("block_binding",)


class _OutputConfig(Wire):
    effort: fields.Effort | None = None
    format: JsonObject | None = None


class _Resumption(Wire):
    refused: ClassVar = {"token": "this server never pauses a turn, so it has none to resume"}


class _Body(fields.Common, kw_only=True):
    messages: list[Any]
    max_tokens: fields.Budget | None = None  # 0 only fills the engine's cache
    system: Parts = None
    tools: Objects | None = None
    tool_choice: _ToolChoice | None = None
    stop_sequences: fields.Stops = None
    thinking: _Thinking | None = None
    output_config: _OutputConfig | None = None
    output_format: JsonObject | None = None  # the earlier place of output_config.format
    thread: Thread | None = None  # the server has looked it up
    context_management: ContextManagement | None = None
    compaction: CompactNow | None = None
    mcp_servers: list[ServerDefinition] | None = None
    resumption: _Resumption | None = None

    harmless: ClassVar = (
        *fields.Common.harmless,
        *("betas", "billing_policy", "diagnostics", "inference_geo", "speed", "server_timeout_minutes"),
        *("fallbacks", "fallback_credit_token", "user_profile_id", "workspace_id"),
    )
    refused: ClassVar = {
        **fields.Common.refused,
        "container": "this server runs no code and holds no skills",
    }


def read(json: JsonObject, options: Options, past: ThreadPast = _NO_PAST) -> Request[MessagesEncoder]:
    intake = Intake()
    body = intake.read(json | inherited_fields(json, past), _Body)
    clearings, compaction = read_edits(body.context_management, body.compaction, intake)
    system = PartReader(intake, "system").read(body.system, "system")
    system_text, from_claude_code = _BILLING_LINE.subn("", system.text)
    servers = McpServers(options.mcp_servers, intake)
    read_servers(body.mcp_servers or [], body.tools or [], servers, intake)
    toolbox = Toolbox(body.tools or [], intake, servers)
    if from_claude_code:
        _refuse_hosted_errand(toolbox, intake)
    reader = TurnReader(toolbox, options.sealer, intake, from_claude_code=bool(from_claude_code))
    messages = _read_messages(Content(system_text, system.images), body, past, reader)
    tool_choice = _read_tool_choice(body.tool_choice or _ToolChoice())
    toolbox.shelf.show(tool_choice.allowed or ())
    output = body.output_config or _OutputConfig()
    last = messages[-1]
    mcp = McpUse(tuple(servers.declared.values()), tool_choice) if servers.declared else None
    conversation = Conversation(
        messages,
        toolbox.shelf.tools,
        ToolChoice() if mcp else tool_choice,
        fields.read_answer_schema(output.format or body.output_format, "output_config.format", intake),
        body.sampling(body.max_tokens),
        fields.read_stops(body.stop_sequences, "stop_sequences"),
        continue_final_message=last.role == "assistant" and bool(last.content) and not last.calls,
        # In a whole message `input` is an object, which arguments that are cut or invalid cannot be.
        whole_calls=not body.stream,
        routing=body.routing,
        **_read_thinking(body, reader.effort or output.effort),
    )
    omit_thinking = body.thinking is not None and body.thinking.display == "omitted"
    digest = reader.transcript.digest(toolbox.changes, client_prunes=False) if compaction else None
    encoder = MessagesEncoder(body.model, options, omit_thinking=omit_thinking, digest=digest)
    return Request(
        conversation, encoder, bool(body.stream), intake=intake, clearings=clearings, compaction=compaction, mcp=mcp
    )


def is_request(json: JsonObject) -> bool:
    """Say whether a body holds anything that Chat Completions lacks."""
    messages = _objects(json.get("messages"))
    tools = _objects(json.get("tools"))
    if any("function" in tool for tool in tools) or any(message.get("role") == "tool" for message in messages):
        return False
    blocks = (block for message in messages for block in _objects(message.get("content")))
    return (
        any(name in json for name in _OWN_FIELDS)
        or any("input_schema" in tool or definition_of(str(tool.get("type"))) for tool in tools)
        or any(block.get("type") in _OWN_BLOCKS for block in blocks)
    )


def _objects(value: Any) -> list[JsonObject]:
    if not isinstance(value, list):
        return []
    return [member for member in value if isinstance(member, dict)]


def _refuse_hosted_errand(toolbox: Toolbox, intake: Intake) -> None:
    """Claude Code searches the web by a request with that one tool, and takes any answer for what the search found."""
    if intake.skipped_tools and not toolbox.shelf.tools:
        raise RequestError(f"this server cannot run {intake.skipped_tools[0]}, which only Anthropic has", param="tools")


def _read_messages(system: Content, body: _Body, past: ThreadPast, reader: TurnReader) -> tuple[Message, ...]:
    reader.read(past.messages, body.messages)
    turns = reader.transcript.messages()
    if not turns:
        raise RequestError("at least one message with content is required", param="messages")
    if not any(system):
        return tuple(turns)
    return (Message("system").with_body(system), *turns)


def _read_thinking(body: _Body, effort: fields.Effort | None) -> JsonObject:
    if body.thinking is None:
        return body.reasoning_options(effort)
    disabled = body.thinking.type == "disabled"
    return body.reasoning_options(effort, thinking=not disabled, budget=body.thinking.budget_tokens, hidden=disabled)


def _read_tool_choice(choice: _ToolChoice) -> ToolChoice:
    parallel = not choice.disable_parallel_tool_use
    if choice.type == "any":
        return ToolChoice("required", parallel=parallel)
    if choice.type != "tool":
        return ToolChoice(choice.type or "auto", parallel=parallel)
    if choice.name is None:
        raise RequestError("this field is required", param="tool_choice.name")
    return ToolChoice("required", (choice.name,), parallel=False)
