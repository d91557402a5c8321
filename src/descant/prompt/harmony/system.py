"""The system and developer messages that open a Harmony prompt, and the options that shape them."""

from collections.abc import Sequence
from datetime import date
from typing import Literal

from msgspec import Struct, field

from descant.core.conversation import Conversation, JsonObject, Tool
from descant.core.validate import convert
from descant.errors import RequestError
from descant.prompt.harmony.builtin_tools import DECLARATIONS, RECIPIENTS
from descant.prompt.harmony.typescript import write_namespace
from descant.prompt.plain_schema import compact_json
from descant.prompt.schema_fitting import REFERENCE, SchemaFitter

_EFFORTS = {
    "none": "low",
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}
_CHANNELS = "# Valid channels: analysis, commentary, final. Channel must be included for every message."
_FUNCTION_CHANNEL = "\nCalls to these tools must go to the commentary channel: 'functions'."

# openai-harmony leaves out some of a schema, and the model was trained so. It never saw references, though.
_SCHEMAS = SchemaFitter(lambda tool: write_namespace("functions", [tool]), suspects=[REFERENCE])


class HarmonyOptions(Struct, frozen=True):
    """What `chat_template_kwargs` may say. As with any template, other keys mean nothing."""

    builtin_tools: tuple[Literal["browser", "python"], ...] | None = None
    model_identity: str | None = "You are ChatGPT, a large language model trained by OpenAI."
    knowledge_cutoff: str | None = "2024-06"
    conversation_start_date: str | None = field(default_factory=lambda: date.today().isoformat())
    reasoning_effort: str | None = None
    enable_thinking: bool | None = None
    recipient_after_channel: bool = False


def read_options(conversation: Conversation) -> HarmonyOptions:
    return convert(conversation.template_kwargs, HarmonyOptions, "chat_template_kwargs")


def function_tools(conversation: Conversation, options: HarmonyOptions) -> list[Tool]:
    """Return the tools to declare as functions.

    A client may list a built-in tool among its own, so as to run its calls. It is still declared only once.
    """
    builtins = options.builtin_tools or ()
    return [tool for tool in conversation.listed_tools if RECIPIENTS.get(tool.name) not in builtins]


def system_text(conversation: Conversation, options: HarmonyOptions, functions: Sequence[Tool]) -> str:
    facts = {
        "": options.model_identity,
        "Knowledge cutoff: ": options.knowledge_cutoff,
        "Current date: ": options.conversation_start_date,
    }
    sections = [
        "\n".join(label + fact for label, fact in facts.items() if fact),
        f"Reasoning: {_effort(conversation, options)}",
    ]
    if options.builtin_tools:
        sections.append("# Tools")
        sections += [text for name, text in DECLARATIONS.items() if name in options.builtin_tools]
    channels = _CHANNELS
    if functions:
        channels += _FUNCTION_CHANNEL
    sections.append(channels)
    return "\n\n".join(filter(None, sections))


def developer_text(
    instructions: Sequence[str], functions: Sequence[Tool] = (), answer_schema: JsonObject | None = None
) -> str:
    sections = []
    if any(instructions):
        sections += ["# Instructions", *filter(None, instructions)]
    if functions:
        sections += ["# Tools", write_namespace("functions", _SCHEMAS.fit(functions))]
    if answer_schema is not None:
        sections += ["# Response Formats", "## response", compact_json(answer_schema)]
    return "\n\n".join(sections)


def _effort(conversation: Conversation, options: HarmonyOptions) -> str:
    """Choose one of the model's three levels. What the request says comes before the template options."""
    effort = conversation.reasoning_effort or options.reasoning_effort or "medium"
    if effort not in _EFFORTS:
        param = "reasoning_effort"
        if not conversation.reasoning_effort:
            param = "chat_template_kwargs.reasoning_effort"
        raise RequestError(f"expected one of {', '.join(_EFFORTS)}, not {effort!r}", param=param)
    thinking = conversation.thinking
    if thinking is None:
        thinking = options.enable_thinking
    if thinking is False:
        return "low"  # the model cannot be told not to reason
    return _EFFORTS[effort]
