"""Registers the detectors, and tells them what SGLang would not: the prompt, the tools and why the output ended.

Each hook does nothing on a server whose flags name another parser.
"""

from collections.abc import Callable
from typing import Any

from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.plugins.hook_registry import HookRegistry, HookType

from descant.core.tokens import Dialect
from descant.errors import RequestError, SetupError
from descant.plugins import NAME
from descant.plugins.loading import model_behind
from descant.plugins.sglang.detectors import ReasoningDetector, ToolDetector, TurnFacts
from descant.plugins.turns import grammar_for_calls, read_choice, read_functions, start_after

_ROUTES = "sglang.srt.entrypoints.openai.serving_chat.OpenAIServingChat"  # Responses is a subclass
_DIALECTS: dict[str, Dialect] = {"xgrammar": "structural_tag", "llguidance": "lark"}
_GRAMMAR_FIELDS = {"structural_tag": "structural_tag", "lark": "ebnf"}
_OWN_GRAMMARS = ("json_schema", "regex", "ebnf", "structural_tag")


def install() -> None:
    FunctionCallParser.ToolCallParserEnum[NAME] = ToolDetector
    ReasoningParser.DetectorMap[NAME] = ReasoningDetector
    HookRegistry.register(f"{_ROUTES}.__init__", _check_flags, HookType.AFTER)
    HookRegistry.register(f"{_ROUTES}._requires_response_template_detokenization", _keep_markers, HookType.AFTER)
    HookRegistry.register(f"{_ROUTES}._set_response_parser_context", _prepare_turn, HookType.AROUND)
    HookRegistry.register(f"{_ROUTES}._settle_response_template_stop", _before_last_text, HookType.BEFORE)
    HookRegistry.register(f"{_ROUTES}._process_reasoning_stream", _before_chunk, HookType.BEFORE)
    HookRegistry.register("sglang.srt.parser.reasoning_parser.ReasoningParser.__init__", _inform, HookType.AROUND)


def _check_flags(_: None, routes: Any, *args: Any, **kwargs: Any) -> None:
    if (routes.tool_call_parser == NAME) != (routes.reasoning_parser == NAME):
        raise SetupError(f"Descant has one parser for both: give --tool-call-parser {NAME} --reasoning-parser {NAME}")


def _keep_markers(result: bool, routes: Any, request: Any) -> bool:
    """On this answer SGLang leaves control tokens in the text, and takes the step that `_prepare_turn` wraps."""
    return result or routes.reasoning_parser == NAME


def _prepare_turn(original: Callable[..., None], routes: Any, request: Any, job: Any, **context: Any) -> None:
    """`job` is what goes to the scheduler, which holds a grammar back until the reasoning ends if that requires any."""
    original(routes, request, job, **context)
    if routes.reasoning_parser != NAME:
        return
    model = model_behind(routes.tokenizer_manager.tokenizer)
    tools = read_functions(tool.model_dump() for tool in context["tools"])
    if tools and not getattr(request, "separate_reasoning", True):
        raise RequestError("Descant's parser cannot read calls and leave the reasoning", param="separate_reasoning")
    continued = getattr(request, "continue_final_message", False)
    start = start_after(model, request._response_parser_prefix, continued=continued)
    job.require_reasoning = start == "reasoning" or (start == "turn" and job.require_reasoning)

    has_own_grammar = any(job.sampling_params.get(field) for field in _OWN_GRAMMARS)
    dialect = _DIALECTS.get(routes.tokenizer_manager.config_value("grammar_backend"))
    choice = read_choice(_tool_choice(request), request.parallel_tool_calls)
    grammar = grammar_for_calls(model, tools, choice, start, dialect, has_own_grammar=has_own_grammar)
    if grammar and dialect:
        job.sampling_params[_GRAMMAR_FIELDS[dialect]] = grammar
        job.require_reasoning = False  # this grammar covers the reasoning
    if has_own_grammar and not job.require_reasoning:
        start = "text"
    request._descant_turn = TurnFacts(tools, start, whole_calls=_is_for_responses(request), ending="length")


def _before_last_text(routes: Any, text: str, finish_reason: Any, request: Any, *_: Any) -> None:
    """Every reply takes this step but a stream of Chat Completions, which takes the next."""
    _note_ending(request, finish_reason)


def _before_chunk(routes: Any, index: int, delta: str, parsers: Any, chunk: Any, request: Any, *_: Any) -> None:
    _note_ending(request, chunk["meta_info"].get("finish_reason"))


def _note_ending(request: Any, finish_reason: Any) -> None:
    """A request's choices share their facts, so this comes right before the last of each choice is parsed."""
    facts = getattr(request, "_descant_turn", None)
    if facts is None or not finish_reason:
        return
    matched = finish_reason.get("matched")
    by_the_client = isinstance(matched, str) or matched in (getattr(request, "stop_token_ids", None) or ())
    facts.ending = "stop" if finish_reason.get("type") == "stop" and not by_the_client else "length"


def _inform(original: Callable[..., None], parser: Any, *args: Any, **kwargs: Any) -> None:
    original(parser, *args, **kwargs)
    request = next((each for each in (*args, *kwargs.values()) if hasattr(each, "_descant_turn")), None)
    if request is not None:
        parser.detector.facts = request._descant_turn


def _tool_choice(request: Any) -> Any:
    return request.effective_tool_choice() if _is_for_responses(request) else request.tool_choice


def _is_for_responses(request: Any) -> bool:
    return not hasattr(request, "messages")
