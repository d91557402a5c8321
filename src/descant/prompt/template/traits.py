"""Finds what a template can write and what it needs, by rendering tiny conversations.

Each trait is one experiment. Its messages hold words that no template has, so a word that is missing from the prompt
shows what the template dropped. A template that raises counts as having written nothing. Each runs once, on first use.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any

from msgspec.structs import replace

from descant.core.conversation import Call, JsonObject, Message, Role, Tool
from descant.prompt.template.message_dicts import REASONING_FIELDS, IdStyle, MessageStyle, message_dicts, named_id
from descant.prompt.template.sandbox import Program, TemplateRefusal

# A variable, and its values for on and off. The first that changes the prompt is the template's switch.
_THINKING_SWITCHES: tuple[tuple[str, Any, Any], ...] = (
    ("enable_thinking", True, False),
    ("thinking", True, False),
    ("reasoning", True, False),
    ("thinking_mode", "enabled", "disabled"),
    ("disable_reasoning", False, True),
    ("reasoning_effort", "high", "no_think"),
    ("reasoning_effort", "high", "low"),
    ("thinking_budget", -1, 0),
)
_EFFORTS = ("max", "xhigh", "high", "medium", "low", "minimal", "none")  # of two that are as near, the first is taken
_RESULT_ROLES = ("tool", "tool_response", "observation", "ipython")  # what templates call a tool's result

_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A."}}, "required": ["key"]}
_TOOL = Tool("probe_tool", "probe-description", _PARAMETERS)
_SYSTEM = Message("system", "probe-system")
_OTHER_SYSTEM = Message("system", "probe-rules")
_USER = Message("user", "probe-question")
_OTHER_USER = Message("user", "probe-remark")
_ANSWER = Message("assistant", "probe-answer")
_OTHER_ANSWER = Message("assistant", "probe-reply")
_VALUE = "probe-value"
_CALL = Call("probe0001", _TOOL.name, f'{{"key": "{_VALUE}"}}')
_OTHER_CALL = Call("probe0002", _TOOL.name, '{"key": "probe-other"}')
_CALLING = Message("assistant", calls=(_CALL,))
_RESULT = Message("tool", "probe-result", call_id=_CALL.id)
_OTHER_RESULT = Message("tool", "probe-outcome", call_id=_OTHER_CALL.id)
LOOP = (_USER, _CALLING, _RESULT)
_THOUGHT = "probe-thought"


class Traits:
    """The traits of one compiled template. `variables` are its special tokens."""

    def __init__(self, program: Program, variables: Mapping[str, Any]) -> None:
        self._program = program
        self._variables = variables

    @cached_property
    def tool_variable(self) -> str:
        """The variable from which the template reads the tools. Some have a name of their own, as `xml_tools` is."""
        names = self._program.variables
        if "tools" not in names and "functions" in names:
            return "functions"
        own_names = [name for name in names if name.endswith("_tools")]
        for name in ("tools", *own_names):
            if _TOOL.description in self._prompt_with_tool(name):
                return name
        return "tools"

    @cached_property
    def no_tools(self) -> list[JsonObject] | None:
        """The value to give for the tools when there are none."""
        if self._run(message_dicts([_USER], MessageStyle(only_parts=self._needs_parts)), None):
            return None
        return []

    @cached_property
    def prompt_with_tool(self) -> str:
        """The template's own prompt for a question and one tool, as marked text."""
        return self._prompt_with_tool(self.tool_variable)

    @property
    def lists_tools(self) -> bool:
        return _TOOL.description in self.prompt_with_tool

    @cached_property
    def writes_calls(self) -> bool:
        return _VALUE in self._render(LOOP, self.style)

    @property
    def reasoning_field(self) -> str | None:
        return self.style.reasoning_field

    @cached_property
    def style(self) -> MessageStyle:
        """The first style of message in which the template writes a call properly, if it writes calls at all."""
        plain = self._with_reasoning(MessageStyle(result_names=True, only_parts=self._needs_parts))
        for null_content, object_arguments in product((False, True), (True, False)):
            style = replace(plain, null_content=null_content, object_arguments=object_arguments)
            text = self._render(LOOP, style)
            if _VALUE not in text:
                continue
            prints_python = object_arguments and repr({"key": _VALUE}) in text
            if prints_python and self._takes_text(style):
                continue  # it expects JSON text, and has printed our dict
            return self._with_call_details(self._with_reasoning(style), text)
        return replace(plain, result_role=self._result_role(plain) or plain.result_role)

    @cached_property
    def writes_results(self) -> bool:
        """Whether the template has a place for results. One that writes no calls may still have that."""
        if self.writes_calls:
            return self._keeps(*LOOP)
        return self._result_role(self.style) is not None

    @cached_property
    def writes_parallel_calls(self) -> bool:
        turn = replace(_CALLING, calls=(_CALL, _OTHER_CALL))
        text = self._render([_USER, turn, _RESULT, _OTHER_RESULT], self.style)
        return _VALUE in text and "probe-other" in text

    @cached_property
    def writes_unanswered_calls(self) -> bool:
        return not self.writes_calls or _VALUE in self._render([_USER, _CALLING], self.style)

    @cached_property
    def writes_text_beside_calls(self) -> bool:
        turn = replace(_CALLING, content=_ANSWER.content, reasoning=_THOUGHT)
        open_loop = [_USER, turn, _RESULT]
        finished_loop = [*open_loop, _OTHER_ANSWER, _OTHER_USER]
        texts = (self._render(messages, self.style) for messages in (open_loop, finished_loop))
        return all(turn.content in text and _VALUE in text for text in texts)

    @cached_property
    def has_developer_role(self) -> bool:
        """Whether the template knows the role. Many print any role they are given; one that knows this one names it."""
        developer = replace(_OTHER_SYSTEM, role="developer")
        cases = ((developer, _USER), (_SYSTEM, developer, _USER), (_USER, _ANSWER, developer, _OTHER_USER))
        return "developer" in self._program.words and all(self._keeps(*case) for case in cases)

    @cached_property
    def has_system_role(self) -> bool:
        return self._keeps(_SYSTEM, _USER)

    @cached_property
    def always_writes_system(self) -> bool:
        """Whether the system message is kept whoever speaks last. Some write it only into a final user message."""
        if self.writes_calls and self.writes_results:
            return self._keeps(_SYSTEM, *LOOP)
        return self._keeps(_SYSTEM, _USER, _ANSWER)

    @cached_property
    def takes_several_systems(self) -> bool:
        return self._keeps(_SYSTEM, _OTHER_SYSTEM, _USER)

    @cached_property
    def takes_late_system(self) -> bool:
        return self._keeps(_SYSTEM, _USER, _ANSWER, _OTHER_SYSTEM, _OTHER_USER)

    @cached_property
    def roles_within_loop(self) -> frozenset[str]:
        """The roles of messages that can follow a result, and leave all of the tool loop before them as it was."""
        loop = [_USER, replace(_CALLING, reasoning=_THOUGHT), _RESULT]
        switch, on, _ = self.thinking_switch

        def render(messages: list[Message]) -> str:
            return self._render(messages, self.style, **{"enable_thinking": True, switch: on})

        so_far, found, _ = render(loop).partition(_RESULT.content)
        roles: list[Role] = ["system", "developer", "user"]
        if not found:  # the user tells the result, so it is no loop to this template
            return frozenset(roles)
        texts = {role: render([*loop, Message(role, _OTHER_SYSTEM.content)]) for role in roles}
        return frozenset(
            role for role, text in texts.items() if text.startswith(so_far) and _OTHER_SYSTEM.content in text
        )

    @cached_property
    def alternates(self) -> bool:
        """Whether user and assistant must take turns."""
        return not self._keeps(_USER, _OTHER_USER, _ANSWER, _OTHER_ANSWER, Message("user", "probe-last"))

    @cached_property
    def needs_user_first(self) -> bool:
        return not (self._keeps(_SYSTEM) and self._keeps(_ANSWER, _USER) and self._keeps(_ANSWER))

    @cached_property
    def takes_empty_answer(self) -> bool:
        return self._keeps(_USER, Message("assistant"), _OTHER_USER)

    @cached_property
    def thinking_switch(self) -> tuple[str, Any, Any]:
        """The variable that switches reasoning, and its values for on and off."""
        messages = message_dicts([_USER], self.style)
        for name, on, off in _THINKING_SWITCHES:
            if name not in self._program.variables:
                continue
            if isinstance(off, str) and off not in self._program.words:
                continue
            text_on = self._run(messages, self.no_tools, **{name: on})
            text_off = self._run(messages, self.no_tools, **{name: off})
            if text_on and text_off and text_on != text_off:
                return name, on, off
        return _THINKING_SWITCHES[0]

    def prompt_for(self, messages: Sequence[Message]) -> str:
        """Render messages as they are, or give nothing if the template refuses them."""
        return self._render(messages, self.style)

    def prompt_for_tool(self, tool: JsonObject) -> str:
        return self._run(message_dicts([_USER], self.style), [tool])

    def writes_documents(self, documents: Sequence[JsonObject]) -> bool:
        """Tell whether the template writes every field that these documents have."""
        if "documents" not in self._program.variables:
            return False
        keys = dict.fromkeys(key for document in documents for key in document)
        sample = {key: f"probe-{place}-field" for place, key in enumerate(keys)}
        text = self._render([_USER], self.style, documents=[sample])
        return all(word in text for word in sample.values())

    def nearest_effort(self, effort: str) -> str:
        """Return the nearest level that the template takes. Clients send any of the APIs' levels."""
        if effort not in _EFFORTS:
            return effort

        def distance(level: str) -> int:
            return abs(_EFFORTS.index(level) - _EFFORTS.index(effort))

        return min(self._efforts, key=distance, default=effort)

    @cached_property
    def _efforts(self) -> list[str]:
        return [level for level in _EFFORTS if self._render([_USER], self.style, reasoning_effort=level)]

    @cached_property
    def _needs_parts(self) -> bool:
        """Whether the template reads a message's content only as a list of parts, as some for vision models do."""

        def writes_question(style: MessageStyle) -> bool:
            return _USER.content in self._attempt(message_dicts([_USER], style), {})

        return not writes_question(MessageStyle()) and writes_question(MessageStyle(only_parts=True))

    def _result_role(self, style: MessageStyle) -> str | None:
        """Find the role in which a template that writes no calls takes their results.

        Many templates print any role they are given. That counts only in one that lists tools.
        """
        roles = [role for role in _RESULT_ROLES if role in self._program.words]
        if self.lists_tools:
            roles.append("tool")
        loop = [_USER, _ANSWER, _RESULT, _OTHER_RESULT, _OTHER_ANSWER, _OTHER_USER]
        as_answers = self._render(loop, replace(style, result_role="assistant"))
        for role in roles:
            text = self._render(loop, replace(style, result_role=role))
            if text != as_answers and all(message.content in text for message in loop):
                return role
        return None

    def _with_reasoning(self, style: MessageStyle) -> MessageStyle:
        """Add the field from which the template reads reasoning, if it has one."""
        if style.reasoning_field:
            return style
        thought_answer = replace(_ANSWER, reasoning=_THOUGHT)
        thought_loop = [_USER, replace(_CALLING, reasoning=_THOUGHT), _RESULT]
        for field in REASONING_FIELDS:
            tried = replace(style, reasoning_field=field)
            in_loop = self._writes_thought(thought_loop, tried, add_generation_prompt=True)
            if in_loop or self._writes_thought([_USER, thought_answer], tried, add_generation_prompt=False):
                mixed = [_USER, thought_answer, _OTHER_USER, _OTHER_ANSWER, _USER]
                return replace(tried, reasoning_required=not self._render(mixed, tried))
        return style

    def _writes_thought(self, messages: Sequence[Message], style: MessageStyle, *, add_generation_prompt: bool) -> bool:
        text = self._render(messages, style, enable_thinking=True, add_generation_prompt=add_generation_prompt)
        # A template that knows no parts prints the whole structure, quotes and all.
        is_quoted = f"{_THOUGHT}'" in text or f'{_THOUGHT}"' in text
        return _THOUGHT in text and not is_quoted

    def _with_call_details(self, style: MessageStyle, loop_text: str) -> MessageStyle:
        return replace(
            style,
            text_arguments=self._takes_text(style),
            ids=self._id_style(style, loop_text),
            result_names=self._needs_result_names(style, loop_text),
        )

    def _needs_result_names(self, style: MessageStyle, loop_text: str) -> bool:
        """Tell whether the template fails, or leaves a hole, where a result does not name its tool."""
        nameless = self._render(LOOP, replace(style, result_names=False))
        named = self._render([_USER, _CALLING, replace(_RESULT, name="probe-name")], style)
        with_hole = named.replace("probe-name", "")
        return nameless != loop_text and nameless in ("", with_hole)

    def _id_style(self, style: MessageStyle, loop_text: str) -> IdStyle:
        def render_loop(call: Call) -> str:
            turn = replace(_CALLING, calls=(call,))
            return self._render([_USER, turn, replace(_RESULT, call_id=call.id)], style)

        for call_id in ("1", "call_" + "0" * 24):
            if not render_loop(replace(_CALL, id=call_id)):
                return "short"
        id_stands_for_name = render_loop(replace(_CALL, name="probe_other")) == loop_text
        makes_up_named_id = named_id(_CALL, 0) in loop_text  # and the result must match it
        if (id_stands_for_name or makes_up_named_id) and _CALL.id in loop_text:
            return "named"
        return "as_sent"

    def _takes_text(self, style: MessageStyle) -> bool:
        return _CALL.arguments in self._render(LOOP, replace(style, object_arguments=False))

    def _keeps(self, *messages: Message) -> bool:
        """Tell whether the template writes the text of every one of these messages."""
        text = self._render(messages, self.style)
        return bool(text) and all(message.content in text for message in messages)

    def _prompt_with_tool(self, variable: str) -> str:
        tools = self._program.tool_variables(variable, [_TOOL.as_chat()])
        return self._attempt(message_dicts([_USER], MessageStyle(only_parts=self._needs_parts)), tools)

    def _render(self, messages: Sequence[Message], style: MessageStyle, **variables: Any) -> str:
        written = message_dicts(messages, style)
        if self.lists_tools:
            return self._run(written, [_TOOL.as_chat()], **variables)
        return self._run(written, self.no_tools, **variables)

    def _run(self, messages: list[JsonObject], tools: list[JsonObject] | None, **variables: Any) -> str:
        tool_variables = self._program.tool_variables(self.tool_variable, tools)
        return self._attempt(messages, tool_variables | variables)

    def _attempt(self, messages: list[JsonObject], variables: JsonObject) -> str:
        """Return the prompt, or an empty text if the template raises."""
        try:
            return self._program.run(
                {**self._variables, "messages": messages, "add_generation_prompt": True, **variables}
            )
        except TemplateRefusal:
            return ""
