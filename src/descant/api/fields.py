"""The request fields that the APIs share. Null is as good as absent for every optional one."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from msgspec import Meta

from descant.core.conversation import JsonObject, Routing, Sampling, ToolChoice
from descant.core.intake import Intake, Wire
from descant.core.validate import Objects
from descant.errors import RequestError

Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
TokenLimit: TypeAlias = Annotated[int, Meta(ge=1)]
Budget: TypeAlias = Annotated[int, Meta(ge=0)]
TopLogprobs: TypeAlias = Annotated[int, Meta(ge=0, le=20)]
Stops: TypeAlias = str | list[str] | None

_Penalty: TypeAlias = Annotated[float, Meta(ge=-2, le=2)]
_Probability: TypeAlias = Annotated[float, Meta(ge=0, le=1)]

_MOST_STOPS = 64
_LONGEST_STOP = 1024
# Engines' own ways to constrain output. A client that sends one counts on it, and would not read a header.
_ENGINE_CONSTRAINTS = (
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs"),
    *("grammar", "json_schema", "regex", "ebnf"),
)


class Common(Wire, kw_only=True):
    """Each API takes all of these, including those that its vendor does not."""

    model: str
    stream: bool | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: _Probability | None = None
    top_k: Annotated[int, Meta(ge=-1, le=2**31 - 1)] | None = None
    min_p: _Probability | None = None
    seed: int | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    repetition_penalty: Annotated[float, Meta(gt=0, le=2)] | None = None
    logit_bias: dict[int, Annotated[float, Meta(ge=-100, le=100)]] | None = None
    include_reasoning: bool | None = None
    thinking_budget: Budget | None = None
    thinking_token_budget: Budget | None = None  # vLLM's name for it
    chat_template_kwargs: JsonObject | None = None
    priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] | None = None
    cache_salt: Annotated[str, Meta(min_length=1, max_length=128)] | None = None

    # These concern a vendor's billing, storage and caches.
    harmless: ClassVar[tuple[str, ...]] = (
        *("user", "metadata", "safety_identifier", "service_tier"),
        *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
    )
    refused: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(_ENGINE_CONSTRAINTS, "constrain the answer with the API's own JSON Schema format"),
        "moderation": "this server moderates nothing",
    }

    def sampling(self, max_tokens: int | None, logprobs: int | None = None) -> Sampling:
        given = {name: getattr(self, name) for name in Sampling.__struct_fields__ if name in Common.__struct_fields__}
        return Sampling(max_tokens=max_tokens, logprobs=logprobs, **given)

    @property
    def routing(self) -> Routing:
        return Routing(self.model, priority=self.priority, cache_salt=self.cache_salt)

    def reasoning_options(
        self, effort: Effort | None, *, thinking: bool | None = None, budget: int | None = None, hidden: bool = False
    ) -> JsonObject:
        """Give the Conversation's fields on reasoning."""
        if budget is None:
            budget = self.thinking_budget
        if budget is None:
            budget = self.thinking_token_budget
        if effort == "none" or budget == 0:
            thinking = False
        if effort == "none":
            effort = None
        return {
            "thinking": thinking,
            "thinking_budget": budget,
            "reasoning_effort": effort,
            "include_reasoning": self.include_reasoning is not False and not hidden,
            "template_kwargs": self.chat_template_kwargs or {},
        }


class _Schema(Wire):
    schema: JsonObject | None = None
    description: str | None = None
    harmless: ClassVar = ("name", "strict")  # every schema is enforced


class _AnswerFormat(_Schema, kw_only=True):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema | None = None


class _AllowedTools(Wire):
    tools: Objects
    mode: Literal["auto", "required"] = "auto"


def read_stops(stops: Stops, path: str) -> tuple[str, ...]:
    if isinstance(stops, str):
        stops = [stops]
    strings = tuple(filter(None, stops or ()))
    if len(strings) > _MOST_STOPS or any(len(string) > _LONGEST_STOP for string in strings):
        raise RequestError(f"at most {_MOST_STOPS} strings of {_LONGEST_STOP} characters each", param=path)
    return strings


def read_answer_schema(value: JsonObject | None, path: str, intake: Intake) -> JsonObject | None:
    """Read the schema for an answer. It is beside the type, or on Chat Completions one level further in."""
    if value is None:
        return None
    answer = intake.read(value, _AnswerFormat, path)
    given = answer.json_schema or answer
    if answer.type == "text":
        if given.schema is not None:
            intake.ignore(f"{path}.schema")
        return None
    if given.schema is None and answer.type == "json_object":
        return {"type": "object"}
    if given.schema is None:
        raise RequestError("the type json_schema needs a schema", param=path)
    if given.description and given.description != given.schema.get("description"):
        descriptions = filter(None, (given.description, given.schema.get("description")))
        return given.schema | {"description": "\n".join(map(str, descriptions))}
    return given.schema


def read_tool_choice(
    value: Any, parallel: bool | None, name_of: Callable[[JsonObject, str], str], intake: Intake
) -> ToolChoice:
    """Read OpenAI's `tool_choice`. `name_of` reads a reference to a tool, whose shape differs between its APIs."""
    if value is None or value in ("auto", "none", "required"):
        return ToolChoice(value or "auto", parallel=parallel is not False)
    if not isinstance(value, dict):
        raise RequestError("expected 'auto', 'none', 'required' or an object that names tools", param="tool_choice")
    if value.get("type") != "allowed_tools":
        return ToolChoice("required", (name_of(value, "tool_choice"),), parallel=False)
    path = "tool_choice"
    if "allowed_tools" in value:
        path += ".allowed_tools"
        value = value["allowed_tools"]
    allowed = intake.read(value, _AllowedTools, path)
    names = tuple(name_of(tool, f"{path}.tools[{i}]") for i, tool in enumerate(allowed.tools))
    return ToolChoice(allowed.mode, names, parallel is not False)
