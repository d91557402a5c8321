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
from descant.errors import FormatError
from descant.formats import CallSpelling, Format
from descant.formats.declaration import THINK

_GROUP = re.compile(r"(?<!\\)\((\?P?<\w+>|\?<?[:=!])?((?:\\.|\[(?:\\.|[^\]\\])*\]|[^()\\\[])*)\)([?*+]?\??)")
_ATOM = re.compile(r"(\0\w+\0|\\.|\[(?:\\.|[^\]\\])*\]|.)([?*+]?)\??", re.DOTALL)
_ESCAPES = {r"\n": "\n", r"\t": "\t", r"\r": "\r", r"\s": " "}


class _Field(Struct):
    open: str | list[str] = ""
    open_pattern: str = ""
    close: str | list[str] = ""
    close_pattern: str = ""
    content: str = "text"
    content_args: dict[str, Any] = {}
    transform: Any = None
    transform_each: bool = False

    def opener(self, **groups: str) -> str:
        return _listed(self.open)[0] if self.open else _plainest(self.open_pattern, groups)

    def closers(self) -> list[str]:
        return _listed(self.close) if self.close else [_plainest(self.close_pattern, {})]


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
    if not (calls := template.fields.get("tool_calls")):
        raise FormatError("it has no tool_calls field")
    thinking = template.fields.get("reasoning_content") or template.fields.get("thinking")
    text = template.fields.get("content") or _Field()
    joiner = _joiner(template, thinking, text)

    def closer(field: _Field) -> str:
        return "" if joiner else field.closers()[0]

    ends = [*text.closers(), *calls.closers()] if joiner else [] if text.opener() else text.closers()
    return Format(
        name="response_template",
        calls=(replace(spelling := _spelling(calls, closer(calls)), separator=joiner or spelling.separator),),
        reasoning=(f"{thinking.opener()}{{reasoning}}{closer(thinking)}" if thinking else THINK,),
        thinks=thinking is not None,
        text=(f"{text.opener()}{{text}}{closer(text)}" if text.opener() else "{text}",),
        joiner=joiner,
        stop=tuple(dict.fromkeys(end.strip() for end in ends if end.strip() and end not in joiner)),
    )


def _joiner(template: _ResponseTemplate, thinking: _Field | None, text: _Field) -> str:
    """Where reasoning and text open with one marker they are messages, and each begins with the start anchor."""
    marker = m.first_marker(text.opener())
    if not (thinking and marker and marker == m.first_marker(thinking.opener())):
        return ""
    anchor = (
        _listed(template.start_anchor)[0] if template.start_anchor else _plainest(template.start_anchor_pattern, {})
    )
    return thinking.closers()[0].removesuffix(anchor) + anchor


def _spelling(field: _Field, closer: str) -> CallSpelling:
    name, arguments = _sources(field.transform)
    opener = field.opener(**{name: "{name}"})
    if field.content == "python-call-list":
        call = "{name}{arguments}"
        return CallSpelling(wrapper=f"{opener}[{{calls}}]{closer}", call=call, syntax="python", separator=", ")
    if field.content not in ("json", "xml-inline"):
        raise FormatError(f"tool_calls: content {field.content!r} is not supported")
    if field.content == "xml-inline":
        return _tags(field, opener, closer)
    if "{name}" not in opener:
        call = f'{{{json.dumps(name)}: "{{name}}", {json.dumps(arguments)}: {{arguments}}}}'
        if field.transform_each:
            return CallSpelling(wrapper=f"{opener}[{{calls}}]{closer}", call=call, separator=", ")
        return CallSpelling(wrapper=f"{opener}{{call}}{closer}", call=call)
    match field.content_args.get("string_delims"):
        case [[str(quote), other]] if quote == other:
            return CallSpelling(call=f"{opener}{{arguments}}{closer}", syntax="gemma", quote=quote)
        case None | []:
            return CallSpelling(call=f"{opener}{{arguments}}{closer}")
    raise FormatError("tool_calls: string_delims must be one marker that both opens and closes a string")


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
    argument = _plainest(pattern, {"key": "{key}", "value": "{value}"})
    return CallSpelling(call=f"{opener}{{arguments}}{closer}", syntax="tags", argument=argument)


def _sources(transform: Any) -> tuple[str, str]:
    """The groups or JSON keys that a call's name and arguments are taken from."""
    function = transform.get("function") if isinstance(transform, dict) else None
    taken = function if isinstance(function, dict) else {}
    name, arguments = (str(taken.get(key, key)).strip("{}").removeprefix("content.") for key in ("name", "arguments"))
    return name, arguments


def _plainest(regex: str, groups: dict[str, str]) -> str:
    """What a regular expression matches with every first alternative and nothing optional, as a pattern."""

    def reduce_group(found: re.Match[str]) -> str:
        kind, body, repeat = found[1] or "", found[2], found[3]
        if (name := kind.strip("?P<>")) in groups:
            return f"\0{name}\0"
        return "" if kind[-1:] in ("=", "!") or repeat[:1] in ("?", "*") else _first_alternative(body)

    def reduce_atom(found: re.Match[str]) -> str:
        atom, repeat = found.groups()
        if repeat in ("?", "*") or atom in ("^", "$", r"\A", r"\Z"):
            return ""
        if atom.startswith("\0"):
            return groups[atom.strip("\0")]
        if atom[0] in ".[()" or (atom[0] == "\\" and atom[1:].isalnum() and atom not in _ESCAPES):
            raise FormatError(f"{atom!r} in the pattern {regex!r} stands for no fixed text")
        return _ESCAPES.get(atom, atom.removeprefix("\\") or atom)

    reduced = regex.replace("\0", "")
    while _GROUP.search(reduced):
        reduced = _GROUP.sub(reduce_group, reduced)
    return _ATOM.sub(reduce_atom, _first_alternative(reduced))


def _first_alternative(regex: str) -> str:
    return next((regex[: atom.start()] for atom in _ATOM.finditer(regex) if atom[1] == "|"), regex)


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value
