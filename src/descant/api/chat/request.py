"""A Chat Completions request as a Conversation."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from descant.api import fields
from descant.api.base import Options, Request
from descant.api.chat.choice import ChoiceStyle
from descant.api.chat.encoder import ChatEncoder
from descant.core.chat_shapes import read_messages
from descant.core.conversation import Conversation, JsonObject, Tool, ToolChoice
from descant.core.intake import Intake, Wire
from descant.core.tool_shapes import read_tools
from descant.core.validate import convert
from descant.errors import RequestError


class _StreamOptions(Wire):
    include_usage: bool | None = None
    harmless: ClassVar = ("include_obfuscation",)


class _Thinking(Wire):
    """The switch for reasoning in the Chat APIs of several model makers."""

    type: str | None = None
    budget_tokens: fields.Budget | None = None


class _Named(Wire):
    name: str


class _Body(fields.Common, kw_only=True):
    messages: list[Any]
    tools: list[Any] | None = None
    tool_choice: Any = None
    parallel_tool_calls: bool | None = None
    functions: list[JsonObject] | None = None  # these two came before `tools`
    function_call: Literal["auto", "none"] | _Named | None = None
    documents: list[JsonObject | str] | None = None
    response_format: JsonObject | None = None
    max_completion_tokens: fields.TokenLimit | None = None
    max_tokens: fields.TokenLimit | None = None
    n: Annotated[int, Meta(ge=1, le=128)] | None = None
    stop: fields.Stops = None
    logprobs: bool | None = None
    top_logprobs: fields.TopLogprobs | None = None
    stream_options: _StreamOptions | None = None
    reasoning_effort: fields.Effort | None = None
    enable_thinking: bool | None = None
    thinking: _Thinking | bool | None = None
    continue_final_message: bool | None = None
    return_token_ids: bool | None = None
    return_tokens_as_token_ids: bool | None = None
    web_search_options: JsonObject | None = None
    verbosity: str | None = None
    modalities: list[Literal["text"]] | None = None

    harmless: ClassVar = (*fields.Common.harmless, "prediction", "store")
    refused: ClassVar = {**fields.Common.refused, "audio": "this server writes only text"}


def read(json: JsonObject, options: Options) -> Request[ChatEncoder]:
    intake = Intake()
    body = intake.read(json, _Body)
    if body.web_search_options is not None:
        intake.skip_tool("web_search")
    if body.verbosity not in (None, "medium"):
        intake.ignore("verbosity")
    if body.return_tokens_as_token_ids and not body.return_token_ids:
        intake.ignore("return_tokens_as_token_ids")
    logprobs = _read_logprobs(body)
    tools, tool_choice = _read_tools(body, intake)
    conversation = Conversation(
        read_messages(body.messages, intake=intake),
        tools,
        tool_choice,
        fields.read_answer_schema(body.response_format, "response_format", intake),
        body.sampling(body.max_completion_tokens or body.max_tokens, logprobs),
        fields.read_stops(body.stop, "stop"),
        continue_final_message=bool(body.continue_final_message),
        documents=tuple(map(_read_document, body.documents or ())),
        routing=body.routing,
        return_token_ids=bool(body.return_token_ids),
        **_read_thinking(body),
    )
    style = ChoiceStyle(
        reasoning_field=options.reasoning_field,
        logprobs=logprobs is not None,
        custom_tools=frozenset(tool.name for tool in tools if tool.free_form),
        legacy_calls=bool(body.functions),
        token_ids=bool(body.return_token_ids),
        tokens_as_ids=bool(body.return_tokens_as_token_ids),
    )
    choices = body.n or 1
    include_usage = bool(body.stream_options and body.stream_options.include_usage)
    encoder = ChatEncoder(body.model, options.framing, style, choices=choices, include_usage=include_usage)
    return Request(conversation, encoder, bool(body.stream), choices, intake)


def _read_logprobs(body: _Body) -> int | None:
    if body.logprobs:
        return body.top_logprobs or 0
    if body.top_logprobs:
        raise RequestError("needs logprobs to be true", param="top_logprobs")
    return None


def _read_thinking(body: _Body) -> JsonObject:
    thinking = body.thinking
    if isinstance(thinking, _Thinking):
        is_on = {"enabled": True, "disabled": False}.get(thinking.type or "enabled")
        return body.reasoning_options(body.reasoning_effort, thinking=is_on, budget=thinking.budget_tokens)
    if thinking is None:
        thinking = body.enable_thinking
    return body.reasoning_options(body.reasoning_effort, thinking=thinking)


def _read_tools(body: _Body, intake: Intake) -> tuple[tuple[Tool, ...], ToolChoice]:
    if body.functions:
        return _read_functions(body, intake)
    if body.function_call not in (None, "auto", "none"):
        raise RequestError("goes with functions; beside tools, use tool_choice", param="function_call")
    choice = body.tool_choice or body.function_call
    tools = read_tools(body.tools, intake=intake)
    return tools, fields.read_tool_choice(choice, body.parallel_tool_calls, _tool_name, intake)


def _read_functions(body: _Body, intake: Intake) -> tuple[tuple[Tool, ...], ToolChoice]:
    """Read the older form of tools. Its reply has room for one call."""
    if body.tools or body.tool_choice:
        raise RequestError("cannot be sent together with tools or tool_choice", param="functions")
    tools = read_tools(body.functions, "functions", intake)
    if isinstance(body.function_call, _Named):
        return tools, ToolChoice("required", (body.function_call.name,), parallel=False)
    return tools, ToolChoice(body.function_call or "auto", parallel=False)


def _read_document(document: JsonObject | str) -> JsonObject:
    if isinstance(document, str):
        return {"text": document}
    return document


def _tool_name(reference: JsonObject, path: str) -> str:
    for kind in ("function", "custom"):
        if kind in reference:
            return convert(reference[kind], _Named, f"{path}.{kind}").name
    return convert(reference, _Named, path).name
