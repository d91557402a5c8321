"""A model's chat template, behind an interface that takes any conversation.

`Traits` finds what the template can write, `arrange` fits the messages to that, and `message_dicts` hands them over in
the style that it expects. Descant writes only what the template cannot: a tool prompt, past calls or their results.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache, partial
from typing import Any

from msgspec.structs import replace

from descant.core.content import Image
from descant.core.conversation import Conversation, JsonObject, Message, Tool
from descant.core.surrogates import CONTINUE_HERE
from descant.errors import RequestError
from descant.formats import Format
from descant.formats.catalog import FALLBACK, is_fallback
from descant.formats.declaration import THINK
from descant.formats.patterns import split
from descant.prompt.documents import describe_documents
from descant.prompt.marks import PromptMarks, scrub
from descant.prompt.schema_fitting import SchemaFitter
from descant.prompt.template.arrange import arrange
from descant.prompt.template.image_traits import ImageTraits
from descant.prompt.template.message_dicts import message_dicts
from descant.prompt.template.sandbox import Program, TemplateRefusal
from descant.prompt.template.tool_prompt import ToolPrompt, describe_answer
from descant.prompt.template.traits import Traits

# Templates cut a message at the usual reasoning markers, so those are always marked: a client's own then match nothing.
_CUT_AT = split(THINK, "reasoning")
_RESERVED = frozenset({"messages", "tools", "add_generation_prompt"})


class ChatTemplate:
    """`markers` are the spellings to mark. `format` is how Descant writes calls, if the template cannot."""

    def __init__(
        self,
        source: str,
        special_tokens: Mapping[str, str] | None = None,
        *,
        format: Format = FALLBACK,
        markers: Iterable[str] = (),
    ) -> None:
        self.source = source
        self._special_tokens = {"bos_token": "", "eos_token": "", **(special_tokens or {})}
        self._format = format
        self._markers = frozenset((*_CUT_AT, *markers))

    def __reduce__(self) -> tuple[object, ...]:
        """A helper process compiles its own."""
        make = partial(ChatTemplate, format=self._format, markers=self._markers)
        return make, (self.source, self._special_tokens)

    @cached_property
    def traits(self) -> Traits:
        return Traits(self._program, self._token_variables)

    @cached_property
    def images(self) -> ImageTraits:
        return ImageTraits(self.traits)

    @property
    def marks(self) -> PromptMarks:
        return self._program.marks

    @cached_property
    def declares_tools(self) -> bool:
        """Whether the template writes the tool prompt. If not, Descant does."""
        if not self.traits.lists_tools:
            return False
        if self.traits.writes_calls or not is_fallback(self._format):
            return True
        # A model writes the fallback format only when it is asked to.
        opener = self._format.calls[0].wrapper_ends[0]
        return _squeeze(opener) in _squeeze(self.marks.spell(self.traits.prompt_with_tool))

    def render(self, conversation: Conversation, *, add_generation_prompt: bool = True) -> str:
        """Write the prompt as plain text."""
        return self.marks.spell(self.render_marked(conversation, add_generation_prompt=add_generation_prompt))

    def render_marked(self, conversation: Conversation, *, add_generation_prompt: bool = True) -> str:
        """Write the prompt as marked text, in which the template's own markers differ from a client's."""
        conversation = scrub(conversation)
        if conversation.continue_final_message:
            return self._render_unfinished(conversation)
        return self._render(conversation, add_generation_prompt)

    def images_in_order(self, conversation: Conversation) -> list[Image]:
        """List the images as the prompt has them. Results, for one, are put in the order of their calls."""
        messages = self._arrange(conversation, "", awaits_answer=True)
        return [image for message in messages for image in message.images]

    @cached_property
    def _schemas(self) -> SchemaFitter:
        def render(tool: Tool) -> str:
            return self.traits.prompt_for_tool(tool.as_chat()) or self.traits.prompt_for_tool(_completed(tool))

        return SchemaFitter(render)

    @cached_property
    def _program(self) -> Program:
        return _compile(self.source, self._markers, frozenset(self._special_tokens))

    @cached_property
    def _token_variables(self) -> dict[str, str]:
        return {name: self.marks.mark(spelling) for name, spelling in self._special_tokens.items()}

    @cached_property
    def _tool_prompt(self) -> ToolPrompt:
        return ToolPrompt(self._format, self.marks.mark)

    def _render_unfinished(self, conversation: Conversation) -> str:
        """Write a prompt that ends inside its last message, for the model to continue."""
        *earlier, last = conversation.messages
        if last.role != "assistant" or last.calls:
            cause = "the last message must be the assistant's, without calls"
            raise RequestError(cause, param="continue_final_message")
        with_cut = replace(conversation, messages=(*earlier, _with_cut(last)))
        before, cut, after = self._render(with_cut, add_generation_prompt=False).rpartition(CONTINUE_HERE)
        if not cut:
            raise RequestError("the model's chat template does not write this message", param="continue_final_message")
        if after.startswith(" "):
            return before
        return before.rstrip()  # the template trims its messages

    def _render(self, conversation: Conversation, add_generation_prompt: bool) -> str:
        """Try each way to declare the tools, until the template takes one."""
        traits = self.traits
        options = self._options(conversation)
        documents = conversation.documents
        document_prompt = ""
        if documents and traits.writes_documents(documents):
            options["documents"] = list(documents)
        elif documents:
            document_prompt = describe_documents(documents)
        answer_prompt = ""
        if conversation.answer_schema is not None:
            answer_prompt = describe_answer(conversation.answer_schema)
        refusals = []
        for tools, tool_prompt in self._declarations(conversation.listed_tools):
            instructions = "\n\n".join(filter(None, (document_prompt, tool_prompt, answer_prompt)))
            messages = self._arrange(conversation, instructions, awaits_answer=add_generation_prompt)
            variables = {
                **self._program.tool_variables(traits.tool_variable, tools),
                **options,
                **self._token_variables,
                "add_generation_prompt": add_generation_prompt,
                "messages": message_dicts(messages, traits.style),
            }
            try:
                return self._program.run(variables)
            except TemplateRefusal as refusal:
                refusals.append(refusal)
        raise refusals[-1]

    def _arrange(self, conversation: Conversation, instructions: str, *, awaits_answer: bool) -> list[Message]:
        return arrange(
            conversation.messages,
            instructions,
            self.traits,
            self.images,
            self._tool_prompt,
            awaits_answer=awaits_answer,
        )

    def _declarations(self, tools: tuple[Tool, ...]) -> Iterator[tuple[list[JsonObject] | None, str]]:
        """Yield the ways to declare tools, best first: the list for the template, and Descant's own tool prompt."""
        if not tools:
            yield self.traits.no_tools, ""
            yield [], ""  # some loop over the tools once there are documents
            return
        if self.declares_tools:
            fitted = self._schemas.fit(tools)
            yield [tool.as_chat() for tool in fitted], ""
            yield [_completed(tool) for tool in fitted], ""
        yield self.traits.no_tools, self._tool_prompt.declare(tools)

    def _options(self, conversation: Conversation) -> JsonObject:
        """Collect the variables that the request sets."""
        options = self._reasoning_options(conversation)
        for name in conversation.template_kwargs:
            replaces_tools = bool(conversation.tools) and name == self.traits.tool_variable
            if name in _RESERVED or name in self._special_tokens or replaces_tools:
                raise RequestError("this variable cannot be set by a request", param=f"chat_template_kwargs.{name}")
        options |= conversation.template_kwargs
        # The template sets these before it reads them, and builds markers from them.
        return {name: value for name, value in options.items() if name not in self._program.marker_variables}

    def _reasoning_options(self, conversation: Conversation) -> JsonObject:
        options: JsonObject = {}
        if conversation.thinking is not None:
            switch, on, off = self.traits.thinking_switch
            options["enable_thinking"] = conversation.thinking
            options[switch] = on if conversation.thinking else off
        effort_is_the_off_switch = conversation.thinking is False and "reasoning_effort" in options
        if conversation.reasoning_effort and not effort_is_the_off_switch:
            options["reasoning_effort"] = self.traits.nearest_effort(conversation.reasoning_effort)
        return options


@lru_cache(maxsize=8)
def _compile(source: str, markers: frozenset[str], own_variables: frozenset[str]) -> Program:
    """Compile a template once. Detection and loading both need it, and compiling is most of what either costs."""
    return Program(source, PromptMarks(markers), own_variables)


def _squeeze(text: str) -> str:
    return "".join(text.split())


def _with_cut(message: Message) -> Message:
    """Mark where the message ends. The space after the cut shows whether the template trims."""
    if message.reasoning and not message.content:
        return replace(message, reasoning=f"{message.reasoning}{CONTINUE_HERE} ")
    return replace(message, content=f"{message.content}{CONTINUE_HERE} ")


def _completed(tool: Tool) -> JsonObject:
    """Add to a tool the optional keys that templates take for granted."""
    parameters = _completed_schema({"type": "object", **tool.parameters})
    return replace(tool, parameters=parameters, source=None).as_chat()


def _completed_schema(schema: Any) -> Any:
    if schema is True:
        return {"description": ""}
    if not isinstance(schema, dict):
        return schema
    completed = {**schema, "description": schema.get("description") or ""}
    properties = schema.get("properties") or {}
    if schema.get("type") == "object" and isinstance(properties, dict):
        completed["properties"] = {key: _completed_schema(value) for key, value in properties.items()}
        completed["required"] = schema.get("required") or []
    if schema.get("type") == "array":
        completed["items"] = _completed_schema(schema.get("items", True))
    return completed
