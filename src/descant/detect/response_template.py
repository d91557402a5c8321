"""A format from a checkpoint's `response_template`, the transformers convention for describing a model's output.

It names fields (`thinking`, `content`, `tool_calls`), each with what opens and closes it, as text or as a regular
expression. Those expressions are never run: each is reduced to the plainest text that it matches.
"""

import json
import re
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from descant.detect import markers as m
from descant.detect.regex_text import text_of
from descant.detect.verify import own_fault
from descant.errors import FormatError
from descant.formats import CallSpelling, Format
from descant.formats.declaration import THINK


class _Field(Struct):
    open: str | list[str] = ""
    open_pattern: str = ""
    close: str | list[str] = ""
    close_pattern: str = ""
    content: str = "text"
    content_args: dict[str, Any] = {}
    transform: Any = None
    transform_each: bool = False

    def opener(self, *, optional: bool = False) -> str:
        groups = {_sources(self.transform)[0]: "{name}"}
        return _listed(self.open)[0] if self.open else text_of(self.open_pattern, groups, optional=optional)

    def closers(self, *, optional: bool = False) -> list[str]:
        return _listed(self.close) if self.close else [text_of(self.close_pattern, optional=optional)]


class _ResponseTemplate(Struct):
    fields: dict[str, _Field]
    version: int = 1
    start_anchor: str | list[str] = ""
    start_anchor_pattern: str = ""


def format_from_response_template(declared: object) -> Format:
    try:
        template = msgspec.convert(declared, _ResponseTemplate)
    except msgspec.ValidationError as error:
        raise FormatError(str(error)) from None
    if template.version != 1:
        raise FormatError(f"only version 1 is understood, not {template.version}")
    format = _format(template)
    if fault := own_fault(format):
        raise FormatError(fault)
    return format


def _format(template: _ResponseTemplate) -> Format:
    if not (calls := template.fields.get("tool_calls")):
        raise FormatError("it has no tool_calls field")
    thinking = template.fields.get("reasoning_content") or template.fields.get("thinking")
    text = template.fields.get("content") or _Field()
    joiner = _joiner(template, thinking, text)
    ends = [*text.closers(), *calls.closers()] if joiner else [] if text.opener() else text.closers()
    stop = tuple(dict.fromkeys(end.strip() for end in ends if end.strip() and end not in joiner))

    def closer(field: _Field) -> str:
        return "" if joiner else field.closers()[0].removesuffix("".join(stop[:1]))

    spelling = _spelling(calls, closer(calls))
    # Where the prompt opens reasoning, only its end is described.
    reasoning = thinking and (thinking.opener() or m.mirrored(closer(thinking)))
    return Format(
        name="response_template",
        calls=(replace(spelling, separator=joiner) if joiner else _in_section(spelling, calls),),
        reasoning=(f"{reasoning}{{reasoning}}{closer(thinking)}" if thinking else THINK,),
        thinks=thinking is not None,
        text=(f"{text.opener()}{{text}}{closer(text)}" if text.opener() else "{text}",),
        joiner=joiner,
        stop=stop,
    )


def _joiner(template: _ResponseTemplate, thinking: _Field | None, text: _Field) -> str:
    """Where reasoning and text open with one marker they are messages, and each begins with the start anchor."""
    marker = m.first_marker(text.opener())
    if not (thinking and marker and marker == m.first_marker(thinking.opener())):
        return ""
    anchor = _listed(template.start_anchor)[0] if template.start_anchor else text_of(template.start_anchor_pattern)
    return thinking.closers()[0].removesuffix(anchor) + anchor


def _in_section(spelling: CallSpelling, field: _Field) -> CallSpelling:
    """Markers that may stand before a call and after it are those around all the calls."""
    before = field.opener(optional=True).removesuffix(field.opener())
    after = field.closers(optional=True)[0].removeprefix(field.closers()[0])
    is_section = spelling.wrapper == "{calls}" and m.is_marker(before) and m.is_marker(after)
    return replace(spelling, wrapper=f"{before}{{calls}}{after}") if is_section else spelling


def _spelling(field: _Field, closer: str) -> CallSpelling:
    opener = field.opener()
    if field.content == "python-call-list":
        return _python(f"{opener}[", f"]{closer}")
    if field.content not in ("json", "xml-inline"):
        raise FormatError(f"tool_calls: content {field.content!r} is not supported")
    if opener.endswith("{name}(") and closer.startswith(")"):
        return _python(opener.removesuffix("{name}("), closer.removeprefix(")"))
    if field.content == "xml-inline":
        return _tags(field, opener, closer)
    if "{name}" not in opener:
        name, arguments = map(json.dumps, _sources(field.transform))
        call = f'{{{name}: "{{name}}", {arguments}: {{arguments}}}}'
        if field.transform_each:
            return CallSpelling(wrapper=f"{opener}[{{calls}}]{closer}", call=call, separator=", ")
        return CallSpelling(wrapper=f"{opener}{{call}}{closer}", call=call)
    match field.content_args.get("string_delims"):
        case [[str(quote), other]] if quote == other:
            return CallSpelling(call=f"{opener}{{arguments}}{closer}", syntax="gemma", quote=quote)
        case None | []:
            return CallSpelling(call=f"{opener}{{arguments}}{closer}")
    raise FormatError("tool_calls: string_delims must be one marker that both opens and closes a string")


def _python(opener: str, closer: str) -> CallSpelling:
    return CallSpelling(wrapper=f"{opener}{{calls}}{closer}", call="{name}{arguments}", syntax="python", separator=", ")


def _tags(field: _Field, opener: str, closer: str) -> CallSpelling:
    pattern = field.content_args.get("tag_pattern")
    if not isinstance(pattern, str):
        raise FormatError("tool_calls: xml-inline needs a tag_pattern")
    # Whitespace that is trimmed from a value is its framing.
    pattern = re.sub(r"\\s\*(\(\?P<value>[^()]*\))\\s\*", r"\\n\1\\n", pattern)
    # transformers skips whatever is not an argument, so the closing tag of the name's element often goes unsaid.
    element = re.search(r"<([\w:]+)[= ][^<>]*\{name\}[^<>]*>", opener)
    if element and f"</{element[1]}>" not in closer:
        closer = f"</{element[1]}>{closer}"
    argument = text_of(pattern, {"key": "{key}", "value": "{value}"})
    return CallSpelling(call=f"{opener}{{arguments}}{closer}", syntax="tags", argument=argument)


def _sources(transform: Any) -> tuple[str, str]:
    """The groups or JSON keys that a call's name and arguments are taken from."""
    function = transform.get("function") if isinstance(transform, dict) else None
    taken = function if isinstance(function, dict) else {}
    name, arguments = (str(taken.get(key, key)).strip("{}").removeprefix("content.") for key in ("name", "arguments"))
    return name, arguments


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value
