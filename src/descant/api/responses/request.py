"""A Responses request as a Conversation."""

import time
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from descant.api import fields
from descant.api.base import Options, Request
from descant.api.mcp_servers import McpServers
from descant.api.responses.encoder import ResponsesEncoder
from descant.api.responses.input import InputReader
from descant.api.responses.state import Links
from descant.api.responses.tools import Toolbox
from descant.api.wire import new_id
from descant.core.content import Content
from descant.core.conversation import Conversation, JsonObject, Message, ToolChoice
from descant.core.intake import Intake, Wire
from descant.core.mcp import McpUse
from descant.core.shortening import Compaction
from descant.core.validate import convert
from descant.errors import RequestError


class _Reasoning(Wire):
    effort: fields.Effort | None = None
    summary: Literal["auto", "concise", "detailed"] | None = None
    harmless: ClassVar = ("generate_summary",)  # a summary is always sent


class _Text(Wire):
    format: JsonObject | None = None
    verbosity: Literal["low", "medium", "high"] | None = None


class _CacheOptions(Wire):
    prewarm: bool | None = None
    harmless: ClassVar = ("mode", "ttl", "comparison_response_id")


class _ContextManagement(Wire):
    type: str
    compact_threshold: Annotated[int, Meta(ge=1)] | None = None


class _Body(fields.Common, kw_only=True):
    instructions: str | None = None
    tools: list[Any] | None = None
    tool_choice: Any = None
    parallel_tool_calls: bool | None = None
    text: _Text | None = None
    reasoning: _Reasoning | None = None
    max_output_tokens: fields.TokenLimit | None = None
    stop: fields.Stops = None
    include: list[str] | None = None
    top_logprobs: fields.TopLogprobs | None = None
    prompt_cache_options: _CacheOptions | None = None
    context_management: list[_ContextManagement] | None = None
    max_tool_calls: Annotated[int, Meta(ge=0)] | None = None
    # These are only repeated in the response.
    truncation: Literal["auto", "disabled"] | None = None
    metadata: dict[str, str] | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None

    harmless: ClassVar = (
        *fields.Common.harmless,
        *Links.__struct_fields__,  # which are read apart
        *("client_metadata", "stream_options", "access_programs", "storage_routing", "background_options", "image"),
    )
    refused: ClassVar = {
        **fields.Common.refused,
        "prompt": "this server holds no prompt templates; send instructions and input",
    }


def read(json: JsonObject, options: Options, history: Sequence[JsonObject] = ()) -> Request[ResponsesEncoder]:
    """Read a request. `history` is the items of the response that `previous_response_id` names."""
    intake = Intake()
    body = intake.read(json, _Body)
    links = convert(json, Links)
    reasoning = body.reasoning or _Reasoning()
    text = body.text or _Text()
    if text.verbosity in ("low", "high"):
        intake.ignore("text.verbosity")
    if body.truncation == "auto":
        intake.ignore("truncation")

    toolbox = Toolbox(intake, McpServers(options.mcp_servers, intake))
    echoed_tools = toolbox.add(body.tools or [], "tools")
    reader = InputReader(toolbox, options.sealer, intake)
    messages = _read_messages(body, links, history, reader)
    tool_choice = fields.read_tool_choice(body.tool_choice, body.parallel_tool_calls, toolbox.chosen_name, intake)
    toolbox.settle()
    toolbox.shelf.show(tool_choice.allowed or ())
    mcp = _read_mcp_use(toolbox.servers, reader, tool_choice, body)
    conversation = Conversation(
        messages,
        toolbox.shelf.tools,
        ToolChoice() if mcp else tool_choice,
        fields.read_answer_schema(reader.updates.format or text.format, "text.format", intake),
        body.sampling(_read_token_limit(body), _read_logprobs(body)),
        fields.read_stops(body.stop, "stop"),
        routing=body.routing,
        **body.reasoning_options(reader.updates.effort or reasoning.effort),
    )
    response = _new_response(body, links) | {"tools": echoed_tools}
    compaction = _read_compaction(body, reader, intake)
    digest = reader.digest() if compaction else None
    live_summary = reasoning.summary is not None
    encoder = ResponsesEncoder(response, toolbox.address, options, live_summary=live_summary, digest=digest)
    return Request(conversation, encoder, bool(body.stream), intake=intake, compaction=compaction, mcp=mcp)


def read_resolved(
    json: JsonObject, options: Options, history: Sequence[JsonObject], items: list[JsonObject] | None, *, stored: bool
) -> Request[ResponsesEncoder]:
    """Read a request with what the store has added. `items` is its input with references looked up, if it had any."""
    resolved = json | {"store": stored}
    if items is not None:
        resolved["input"] = items
    return read(resolved, options, history)


def _read_compaction(body: _Body, reader: InputReader, intake: Intake) -> Compaction | None:
    compaction = None
    for entry in body.context_management or ():
        if entry.type == "compaction":
            compaction = Compaction(entry.compact_threshold, goes_on=True)
        else:
            intake.ignore(f"context_management[].{entry.type}")
    if not reader.ends_in_trigger:
        return compaction
    if reader.mcp.approved or reader.mcp.awaits_approval:
        raise RequestError("an MCP call has not been run or refused yet; compact after that", param="input")
    return Compaction()


def _read_mcp_use(servers: McpServers, reader: InputReader, tool_choice: ToolChoice, body: _Body) -> McpUse | None:
    approved = tuple(reader.mcp.approved.values())
    for call in approved:
        if call.server not in servers.declared:
            raise RequestError(f"a call is approved, but its MCP server {call.server!r} is missing", param="tools")
    if not servers.declared:
        return None
    listed = frozenset(reader.mcp.listed)
    return McpUse(tuple(servers.declared.values()), tool_choice, approved, listed, body.max_tool_calls)


def _read_token_limit(body: _Body) -> int | None:
    if body.prompt_cache_options and body.prompt_cache_options.prewarm:
        return 0  # which only fills the engine's cache
    return body.max_output_tokens


def _read_logprobs(body: _Body) -> int | None:
    if body.top_logprobs or "message.output_text.logprobs" in (body.include or ()):
        return body.top_logprobs or 0
    return None


def _read_messages(
    body: _Body, links: Links, history: Sequence[JsonObject], reader: InputReader
) -> tuple[Message, ...]:
    if body.instructions:
        reader.transcript.add("system", Content(body.instructions))
    for item in history:
        reader.read(item, "conversation" if links.conversation_id else "previous_response_id")
    for i, item in enumerate(links.items):
        reader.read(item, f"input[{i}]")
    messages = reader.transcript.messages()
    if not messages:
        raise RequestError("at least one item is required", param="input")
    return tuple(messages)


def _new_response(body: _Body, links: Links) -> JsonObject:
    """Make the response object as it is before any output. Open Responses requires every one of its fields."""
    reasoning = body.reasoning or _Reasoning()
    status = "in_progress"
    if links.background:
        status = "queued"
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "completed_at": None,
        "status": status,
        "incomplete_details": None,
        "error": None,
        "model": body.model,
        "previous_response_id": links.previous_response_id,
        **({"conversation": {"id": links.conversation_id}} if links.conversation_id else {}),
        "instructions": body.instructions,
        "output": [],
        "usage": None,
        "tool_choice": body.tool_choice or "auto",
        "parallel_tool_calls": body.parallel_tool_calls is not False,
        "truncation": body.truncation or "disabled",
        "text": _echo_text(body.text or _Text()),
        "reasoning": {"effort": reasoning.effort, "summary": reasoning.summary},
        "temperature": _or_one(body.temperature),
        "top_p": _or_one(body.top_p),
        "presence_penalty": body.presence_penalty or 0.0,
        "frequency_penalty": body.frequency_penalty or 0.0,
        "top_logprobs": body.top_logprobs or 0,
        "max_output_tokens": body.max_output_tokens,
        "max_tool_calls": body.max_tool_calls,
        "store": links.store is not False,
        "background": bool(links.background),
        "service_tier": "default",
        "metadata": body.metadata or {},
        "safety_identifier": body.safety_identifier,
        "prompt_cache_key": body.prompt_cache_key,
    }


def _echo_text(text: _Text) -> JsonObject:
    answer_format = text.format or {"type": "text"}
    if answer_format.get("type") == "json_schema":
        answer_format = {"name": "response", "description": None, "strict": True} | answer_format
    if text.verbosity:
        return {"format": answer_format, "verbosity": text.verbosity}
    return {"format": answer_format}


def _or_one(value: float | None) -> float:
    if value is None:
        return 1.0
    return value
