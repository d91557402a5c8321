"""A request, in a form that belongs to no API."""

import json
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from descant.core.content import Content, Image
from descant.errors import RequestError

JsonObject: TypeAlias = dict[str, Any]
Role: TypeAlias = Literal["system", "developer", "user", "assistant", "tool"]
# Where a prompt leaves the model: free to open reasoning, inside it, past it, in the middle of an answer's text, or
# between two calls.
TurnStart: TypeAlias = Literal["turn", "reasoning", "answer", "text", "calls"]
# What is done about bad calls to tools that are not strict: nothing, a grammar for markup and names, or a second try.
CallChecks: TypeAlias = Literal["off", "markup", "retry"]


class InputGrammar(Struct, frozen=True):
    """What the one string argument of a free-form tool, `input`, must look like."""

    syntax: Literal["lark", "regex"]
    definition: str


def free_form_arguments(text: str) -> str:
    """Write a free-form tool's text as the arguments that the model knows it by."""
    return json.dumps({"input": text}, ensure_ascii=False)


def free_form_input(arguments: str) -> str:
    """Return the one string that a free-form tool is given, even if the model did not name it `input`."""
    try:
        members = json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments
    if "input" in members:
        members = {"input": members["input"]}
    values = list(members.values()) or [""]
    if len(values) == 1 and isinstance(values[0], str):
        return values[0]
    return arguments


class Tool(Struct, frozen=True):
    name: str
    description: str = ""
    parameters: JsonObject = {}
    strict: bool = False
    free_form: bool = False  # its client gets the one string argument, `input`, and never the JSON around it
    input_grammar: InputGrammar | None = None
    # The client's own `function` object. Templates print it whole, so its key order and extra keys reach the prompt.
    source: JsonObject | None = None
    whole: bool = False  # its client takes the arguments only as an object, so never ones that are cut or invalid
    loaded: bool = False  # a later message declares it, so the list at the start of the prompt does not
    withdrawn: bool = False  # a later message takes it away, but the list stays as it was

    def as_chat(self) -> JsonObject:
        """Return the tool in Chat Completions shape, which is what templates expect."""
        function = self.source or {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}


class Call(Struct, frozen=True, gc=False):
    """A call in the history. `arguments` is the text the client sent, which need not be valid JSON."""

    id: str
    name: str
    arguments: str
    written_id: str = ""  # the id in the model's own tokens, where a prompt holds those


class Message(Struct, frozen=True, gc=False):
    role: Role
    content: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str = ""  # the call that a tool message answers
    name: str = ""
    images: tuple[Image, ...] = ()

    @property
    def body(self) -> Content:
        """The text together with its images."""
        return Content(self.content, self.images)

    def with_body(self, body: Content) -> "Message":
        return replace(self, content=body.text, images=body.images)


class ToolChoice(Struct, frozen=True):
    """A named choice is `required` with one allowed name and `parallel` off."""

    mode: Literal["auto", "none", "required"] = "auto"
    allowed: tuple[str, ...] | None = None
    parallel: bool = True


class Sampling(Struct, frozen=True, omit_defaults=True):
    """None leaves a value to the model's generation config."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    logit_bias: dict[int, float] | None = None
    logprobs: int | None = None  # how many alternatives to report beside each token


class Routing(Struct, frozen=True):
    """What a request tells the engine that is no part of its prompt or its sampling."""

    model: str = ""  # the client's name for it, which matters only if the engine has an adapter of that name
    request_id: str = ""
    traceparent: str = ""
    priority: int | None = None
    cache_salt: str | None = None


class Conversation(Struct, frozen=True):
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = ToolChoice()
    answer_schema: JsonObject | None = None  # the answer must be JSON that fits it
    sampling: Sampling = Sampling()
    stop: tuple[str, ...] = ()
    thinking: bool | None = None
    thinking_budget: int | None = None
    reasoning_effort: str | None = None
    include_reasoning: bool = True
    template_kwargs: JsonObject = {}
    continue_final_message: bool = False
    whole_calls: bool = False  # hold each call until it has ended, and pass on none that is cut or invalid
    call_checks: CallChecks = "off"
    streamed: bool = True  # whether the client sees the reply before it is whole
    documents: tuple[JsonObject, ...] = ()  # for the model to answer from
    routing: Routing = Routing()
    return_token_ids: bool = False  # a trainer wants every token as it was sampled, bad calls included
    outsized: bool = False  # the server has found it too large to write in its own process

    def __post_init__(self) -> None:
        declared = {tool.name for tool in self.tools if not tool.withdrawn}
        for name in self.tool_choice.allowed or ():
            if name not in declared:
                raise RequestError(f"{name!r} is not among the tools", param="tool_choice")
        if self.tool_choice.mode == "required" and not self.callable_tools:
            raise RequestError("a call is required, but there is no tool to call", param="tool_choice")

    @property
    def images(self) -> list[Image]:
        return [image for message in self.messages for image in message.images]

    @property
    def listed_tools(self) -> tuple[Tool, ...]:
        """The tools that the start of the prompt declares."""
        return tuple(tool for tool in self.tools if not tool.loaded)

    @property
    def callable_tools(self) -> tuple[Tool, ...]:
        """The tools that `tool_choice` lets the model call. The prompt lists them all regardless."""
        choice = self.tool_choice
        if choice.mode == "none":
            return ()
        offered = (tool for tool in self.tools if not tool.withdrawn)
        return tuple(tool for tool in offered if choice.allowed is None or tool.name in choice.allowed)
