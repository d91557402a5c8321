"""What a request asks of each call, and how a call can fall short of it."""

import logging
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec

from descant.core.conversation import Conversation, Tool, free_form_input
from descant.core.events import CallStatus
from descant.core.schema import Schema
from descant.errors import OutputError, RequestError
from descant.grammar import Validator, input_problem
from descant.runner.loose_schemas import as_meant, types_only

logger = logging.getLogger("descant")

Cause: TypeAlias = Literal["misspelt_name", "unknown_name", "invalid", "type", "schema"]


class Flaw(NamedTuple):
    cause: Cause
    problem: str
    is_fatal: bool = False  # whether it ends the request if the call gets no second try; if not, the client can cope

    @property
    def must_be_told(self) -> bool:
        """Whether a grammar would change what the model meant, so that only the model itself can mend the call."""
        return self.cause in ("unknown_name", "schema")


class CallRules:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._declared = {tool.name: tool for tool in conversation.tools}
        self._callable = {tool.name: tool for tool in conversation.callable_tools}

    def needs_whole_call(self, name: str) -> bool:
        tool = self._declared.get(name)
        return tool is not None and (tool.strict or tool.whole)

    def may_call(self, name: str) -> bool:
        return name in self._callable

    def without_empty_options(self, name: str, arguments: str) -> str | None:
        """Leave out the optional arguments that are null but may not be, if that makes a call fit its schema.

        The model means that it has no value. A second try would make it invent one.
        """
        tool = self._declared[name]
        schema = Schema(tool.parameters)
        try:
            members = msgspec.json.decode(arguments, type=dict[str, msgspec.Raw])
        except (ValueError, RecursionError):
            return None
        nulls = [key for key, value in members.items() if bytes(value) == b"null"]
        for key in nulls:
            if "null" not in schema.member(key).types():
                del members[key]
        shorter = msgspec.json.encode(members).decode()
        return None if _problem(as_meant(tool.parameters), shorter) else shorter

    def begins_well(self, name: str, begun: str) -> bool:
        """Say whether the arguments before a long string fit. Those before one deeper down cannot be told apart."""
        try:
            members = msgspec.json.decode(begun + '"}', type=dict[str, msgspec.Raw])
        except (ValueError, RecursionError):
            return True
        members.popitem()
        schema = as_meant(self._declared.get(name, Tool(name)).parameters) | {"required": []}
        return not _problem(schema, msgspec.json.encode(members).decode())

    def of_name(self, name: str) -> Flaw | None:
        if name in self._callable:
            return None
        cause: Cause = "misspelt_name" if self._is_misspelt(name) else "unknown_name"
        if name in self._declared or not self._allows_any_name():
            return Flaw(cause, f"the model called {name!r}, which the request does not allow", is_fatal=True)
        if self._conversation.template_kwargs.get("builtin_tools"):
            return None  # the prompt offers these without declaring them
        return Flaw(cause, f"the model called {name!r}, which is not declared")

    def of_arguments(self, name: str, arguments: str, status: CallStatus, *, held: bool) -> Flaw | None:
        tool = self._declared.get(name, Tool(name))
        cause: Cause = "invalid" if status == "invalid" else "schema"
        if status == "invalid" and tool.free_form and not held:
            # Broken JSON warns a function's client. Free text cannot, and what came before the break would be run.
            return Flaw(cause, f"the model's input to {name!r} is malformed", is_fatal=True)
        try:
            problem = _broken_promise(tool, arguments)
        except OutputError as unchecked:
            problem = str(unchecked)
        if problem:
            return Flaw(cause, problem, is_fatal=True)
        if status == "invalid":
            return Flaw(cause, f"the model's call to {name!r} is malformed")
        if self._conversation.call_checks != "retry" or tool.strict or tool.free_form:
            return None
        return _against_schema(tool, arguments)

    def why_unchecked(self, name: str, arguments: str) -> str:
        """Say why a call's arguments could not be held to their schema, if they could not."""
        schema = as_meant(self._declared.get(name, Tool(name)).parameters)
        try:
            _checked(schema, arguments)
        except (RequestError, OutputError) as error:
            return str(error)
        return ""

    def _is_misspelt(self, name: str) -> bool:
        """Only case and punctuation may differ. One letter can make another tool, as in `get_user` and `set_user`."""
        return name not in self._declared and _letters(name) in map(_letters, self._callable)

    def _allows_any_name(self) -> bool:
        """An agent can tell the model that a tool does not exist. A caller who wants only an answer cannot."""
        conversation = self._conversation
        choice = conversation.tool_choice
        wants_only_an_answer = conversation.answer_schema is not None and not conversation.tools
        return choice.mode == "auto" and choice.allowed is None and not wants_only_an_answer


def _broken_promise(tool: Tool, arguments: str) -> str:
    """Say how arguments break what a strict tool or a tool's grammar guarantees, if they do."""
    if tool.strict:
        problem = Validator(tool.parameters, "tools").problem(arguments)
        if problem:
            return f"the model's call to the strict tool {tool.name!r} breaks its schema: {problem}"
    if tool.input_grammar:
        problem = input_problem(tool.input_grammar, free_form_input(arguments))
        if problem:
            return f"the model's input to {tool.name!r} breaks its grammar: {problem}"
    return ""


def _against_schema(tool: Tool, arguments: str) -> Flaw | None:
    schema = as_meant(tool.parameters)
    problem = _problem(schema, arguments)
    if not problem:
        return None
    cause: Cause = "type" if _problem(types_only(schema), arguments) else "schema"
    return Flaw(cause, f"the model's call to {tool.name!r} breaks its schema: {problem}")


def _checked(schema: Any, arguments: str) -> str | None:
    return Validator(schema, "tools", formats=False).problem(arguments)


def _problem(schema: Any, arguments: str) -> str | None:
    """A tool that is not strict may have a schema that cannot be used, or costs too much. Any arguments fit that."""
    try:
        return _checked(schema, arguments)
    except (RequestError, OutputError):
        logger.warning("a call was passed on unchecked, since its tool's schema is unusable or costs too much")
        return None


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()
