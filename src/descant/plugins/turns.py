"""What the parser needs to know of a turn whose prompt the engine wrote: where it starts, and which calls it allows."""

from collections.abc import Iterable, Mapping
from typing import Any

from descant.core.conversation import Conversation, Tool, ToolChoice, TurnStart
from descant.core.tokens import Dialect
from descant.core.tool_shapes import unique_tools
from descant.errors import RequestError
from descant.formats import Format
from descant.formats.patterns import split
from descant.grammar import plan
from descant.model import Model

ENDING_TOKENS = 48  # enough for any marker, and the white space after it
_ENDING_CHARACTERS = 400
_NO_CONVERSATION = Conversation(())


def start_after(model: Model, prompt: str, *, continued: bool = False) -> TurnStart:
    """Tell where a prompt, or the end of one, leaves the model. A `continued` prompt ends inside the client's text."""
    renderer = model.renderer
    marked = renderer.writer.marks.mark(prompt[-_ENDING_CHARACTERS:])
    start = renderer.start(_NO_CONVERSATION, marked)
    if continued and start == "turn":
        return "text"
    return start


def reasoning_markers(format: Format) -> tuple[str, str]:
    opener, _ = split(format.reasoning[0], "reasoning")
    return opener.strip(), format.end_of_reasoning.strip()


def read_functions(tools: Iterable[Mapping[str, Any]]) -> tuple[Tool, ...]:
    """Read tools that the engine has checked, and brought into the shape of Chat Completions."""
    functions = [tool["function"] for tool in tools]
    return unique_tools(
        [
            Tool(each["name"], parameters=each.get("parameters") or {}, strict=bool(each.get("strict")))
            for each in functions
        ]
    )


def read_choice(choice: Any, parallel: bool | None) -> ToolChoice:
    """Read the engine's `tool_choice`: a word, a dict or one of its own objects, in the shape of either OpenAI API."""
    parallel = parallel is not False
    if choice is None:
        return ToolChoice("auto", parallel=parallel)
    if choice in ("auto", "none", "required"):
        return ToolChoice(choice, parallel=parallel)
    fields = choice if isinstance(choice, dict) else choice.model_dump()
    if fields.get("type") == "allowed_tools":
        allowed = fields.get("allowed_tools") or fields
        return ToolChoice(allowed["mode"], tuple(map(_name_in, allowed["tools"])), parallel)
    return ToolChoice("required", (_name_in(fields),), parallel=False)


def grammar_for_calls(
    model: Model,
    tools: tuple[Tool, ...],
    choice: ToolChoice,
    start: TurnStart,
    dialect: Dialect | None,
    *,
    has_own_grammar: bool,
) -> str | None:
    """Write the grammar that the tool choice and the strict tools need, if any. It binds from the first token.

    An engine takes one grammar, so that of a request which `has_own_grammar` for its answer stands alone.
    """
    if not tools:
        return None
    if has_own_grammar and choice.mode == "required":
        raise RequestError("a forced call cannot be combined with a format for the answer", param="tool_choice")
    if has_own_grammar:
        return None
    if dialect is None and (choice.mode == "required" or any(tool.strict for tool in tools)):
        raise RequestError("the engine's grammar backend cannot enforce forced or strict calls", param="tools")
    constraint = plan(Conversation((), tools, choice), model.format, start, model.tokens, dialect).constraint
    return constraint.source if constraint else None


def _name_in(fields: Mapping[str, Any]) -> str:
    name = (fields.get("function") or fields).get("name")
    if not isinstance(name, str):
        raise RequestError("only a function can be chosen", param="tool_choice")
    return name
