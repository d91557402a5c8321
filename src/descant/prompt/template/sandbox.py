"""Runs a chat template as transformers does, in Jinja's sandbox, with the template's own markers marked."""

import json
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from functools import partial
from typing import Any, NoReturn, get_args

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from descant.core.conversation import JsonObject, Role
from descant.errors import ModelError, RequestError
from descant.prompt.marks import PromptMarks, scrub
from descant.prompt.template.marking import MARK_FILTER, ROLE_FILTER, apply_filter, mark_literals

_SCRATCH_FILTER = "_scratch"
_ROLES = get_args(Role)
_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_COUNTERS = frozenset({"index", "index0", "first", "last"})


class TemplateRefusal(RequestError):
    """The template raised, on purpose or not."""


class Program:
    """A compiled template."""

    def __init__(self, source: str, marks: PromptMarks, own_variables: Collection[str]) -> None:
        environment = _Sandbox(marks)
        try:
            tree = environment.parse(source)
            self.variables = _variables(tree)  # in the order of their first use
            self.words = _string_constants(tree)
            own_roles = (*_ROLES, None, *map(marks.mark, self.words))
            environment.filters[ROLE_FILTER] = partial(_checked_role, own_roles)
            self.marker_variables = mark_literals(tree, marks.mark, own_variables)
            tree = _ScratchLists().visit(tree)
            self._template = environment.from_string(tree.set_environment(environment))
        except jinja2.TemplateSyntaxError as error:
            raise ModelError(f"the chat template is not valid Jinja: line {error.lineno}: {error.message}") from None
        except (RecursionError, SyntaxError):
            raise ModelError("the chat template is nested too deeply to compile") from None
        self.marks = marks

    def tool_variables(self, name: str, tools: list[JsonObject] | None) -> JsonObject:
        """Return the variables that hand the tools to a template which reads them from the variable `name`."""
        if name != "functions":
            return {name: tools}
        # A few templates predate `tools`, and read the list as JSON text, beside today's date.
        functions = _to_json([tool["function"] for tool in tools or ()], indent=4)
        return {"functions": functions, "datetime": _strftime_now("%b %d %Y")}

    def run(self, variables: Mapping[str, Any]) -> str:
        """Render the template, and return marked text."""
        try:
            return self._template.render(variables)
        except Exception as error:  # a template is a program, and can raise anything
            cause = self.marks.spell(str(error))
            raise TemplateRefusal(f"the model's chat template refused this request: {cause}") from None


def _variables(tree: nodes.Template) -> tuple[str, ...]:
    names = (node.name for node in tree.find_all(nodes.Name))
    return tuple(dict.fromkeys(names))


def _string_constants(tree: nodes.Template) -> frozenset[str]:
    values = (node.value for node in tree.find_all(nodes.Const))
    return frozenset(value for value in values if isinstance(value, str))


class _Scratch(list[Any]):
    """A list that the template made during this rendering, and so the only thing that it may change."""


# Every public attribute of these is safe. For all but the first Jinja agrees, after a dozen type checks each time.
_OPEN_TYPES = frozenset({_Scratch, Namespace, LoopContext, str})


class _ScratchLists(NodeTransformer):
    def visit_Operand(self, node: nodes.Operand) -> nodes.Node:
        return node  # `role in ["user", "tool"]` needs no copy

    def visit_List(self, node: nodes.List) -> nodes.Node:
        self.generic_visit(node)
        return apply_filter(_SCRATCH_FILTER, node)


class _GenerationTag(Extension):
    """`{% generation %}` shows trainers what the assistant wrote, and changes no text."""

    tags = {"generation"}  # noqa: RUF012 (Jinja's own declaration)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self, marks: PromptMarks) -> None:
        extensions = [_GenerationTag, loopcontrols]
        # Folding constants is a fifth of the time to compile, and chat templates have next to none to fold.
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions, optimized=False)
        self.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)
        self.filters.update(tojson=_to_json, from_json=_from_json)
        self.filters[_SCRATCH_FILTER] = _Scratch
        self.filters[MARK_FILTER] = partial(_mark_if_text, marks.mark)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if type(obj) in _OPEN_TYPES:
            return not attr.startswith("_")
        return super().is_safe_attribute(obj, attr, value)

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `message.role` is most of what templates do, and Jinja would reach it only after an AttributeError.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            if attribute in obj:
                return obj[attribute]
            return self.undefined(obj=obj, name=attribute)
        if type(obj) is LoopContext and attribute in _LOOP_COUNTERS:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)


def _mark_if_text(mark: Callable[[str], str], value: Any) -> Any:
    if type(value) is str:
        return mark(value)
    return value


def _checked_role(own: tuple[str | None, ...], role: Any) -> Any:
    if role in own or isinstance(role, jinja2.Undefined):
        return role
    raise jinja2.TemplateError(f"a role must be one of {', '.join(_ROLES)}")


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _strftime_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _from_json(text: str) -> Any:
    return scrub(json.loads(text))
