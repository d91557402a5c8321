"""Walks the request types of the installed SDKs, and finds by experiment what Descant does with each part of them.

Run it as a module to print the table that tests/api/sdk_fields.txt must equal.
"""

import base64
import types
import typing
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NotRequired, Required, get_args, get_origin

from anthropic.types.beta.message_create_params import MessageCreateParamsBase
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from typing_extensions import get_type_hints, is_typeddict

from descant import RequestError
from descant.api import READERS, Options

OPTIONS = Options()
QUESTION = {"role": "user", "content": "Hi"}
WORDS = [base64.b64encode(word).decode() for word in (b"one", b"two")]  # so that each can also be a file's data
FUNCTIONS = [{"name": word, "parameters": {"type": "object"}} for word in WORDS]
ROOTS = {
    "chat": (CompletionCreateParamsBase, {"messages": [QUESTION], "tools": FUNCTIONS, "logprobs": True}),
    "responses": (ResponseCreateParamsBase, {"input": [QUESTION], "tools": FUNCTIONS}),
    "messages": (MessageCreateParamsBase, {"messages": [QUESTION], "tools": FUNCTIONS, "max_tokens": 9}),
}
SCALARS = {str: WORDS, int: [1, 2], float: [0.25, 0.5], bool: [True, False]}
# What an object needs in practice, beyond what its type requires.
COMPLETIONS = {
    "JSONSchema": {"schema": {"type": "object"}},
    "ChatCompletionAllowedToolsParam": {"tools": [{"type": "function", "name": WORDS[0]}]},
    "ToolChoiceAllowedParam": {"tools": [{"type": "function", "name": WORDS[0]}]},
    "FileFile": {"file_data": WORDS[0]},
    "ResponseInputFileParam": {"file_data": WORDS[0]},
    "ResponseInputFileContentParam": {"file_data": WORDS[0]},
    "ResponseInputImageParam": {"detail": "auto"},
    "AdditionalTools": {"tools": [{"name": "added"}]},
    "CustomToolParam": {"name": "custom"},
    "ToolSearchToolParam": {"execution": "client"},
    "BetaCompactionBlockParam": {"content": "A summary."},
    "ContextManagement": {"type": "compaction"},
    "BetaSystemMessageParam": {"content": "Be brief."},
}
# These shape the reply, or draw on the store, so reading a request does not show their effect.
SERVED_LATER = (
    *("chat.stream_options", "responses.background", "responses.store", "responses.previous_response_id"),
    *("responses.reasoning.summary", "responses.input<item_reference>", "responses.metadata"),
    "responses.conversation",
    *("messages.thread<create>", "messages.thread<continue>"),
    "messages.messages<system>.clear_at",  # which needs a later message
    *("messages.thinking<enabled>.display", "messages.thinking<adaptive>.display"),
    # These have an effect only if they hold a seal, or name a namespace that exists.
    *("responses.input<reasoning>.encrypted_content", "messages.messages<assistant>.content<thinking>.signature"),
    "responses.input<configuration_update>.tools.remove<namespace>",
    # These are refused here only for want of the tools that they go with.
    *("chat.functions", "responses.tool_choice<apply_patch>", "responses.tool_choice<shell>"),
    *("chat.tool_choice<allowed_tools>.allowed_tools.tools", "responses.tool_choice<allowed_tools>.tools"),
    "responses.input<additional_tools>.tools<function>",
)
EVERYWHERE = (".cache_control<ephemeral>", ".prompt_cache_breakpoint")  # harmless on any object
RANKS = ("named", "served", "harmless", "refused")  # a field is classed by the first that any of its values earns


def options_of(annotation):
    origin = get_origin(annotation)
    if origin in (Required, NotRequired, typing.Annotated):
        return options_of(get_args(annotation)[0])
    if origin in (typing.Union, types.UnionType):
        return [option for member in get_args(annotation) for option in options_of(member)]
    is_model = hasattr(annotation, "model_fields")  # the SDKs take their own replies back, which have the same fields
    return [] if annotation is type(None) or is_model else [annotation]


def item_type(annotation):
    is_list = get_origin(annotation) in (list, Iterable, Sequence)
    return get_args(annotation)[0] if is_list else None


@cache
def fields_of(shape):
    return get_type_hints(shape, include_extras=True)


def smallest(shape):
    required = {name: hint for name, hint in fields_of(shape).items() if get_origin(hint) is Required}
    values = {name: values_of(options_of(hint)[0])[0] for name, hint in required.items()}
    return values | COMPLETIONS.get(shape.__name__, {})


def values_of(annotation):
    """Give values of one type that differ from each other."""
    if get_origin(annotation) is typing.Literal:
        return list(get_args(annotation))[:8]
    if is_typeddict(annotation):
        return [smallest(annotation)]
    if item_type(annotation):
        return [[value] for value in values_of(options_of(item_type(annotation))[0])]
    return SCALARS.get(annotation) or [{"1": 1}, {"1": 2}]


def shapes_in(annotation):
    """Yield each object type that a field can hold, with the function that makes the field's value of one."""
    for option in options_of(annotation):
        if is_typeddict(option):
            yield option, lambda value: value
        elif item_type(option):
            for shape, _ in shapes_in(item_type(option)):
                yield shape, lambda value: [value]


def label_of(shape):
    tags = [values_of(options_of(fields_of(shape)[key])[0]) for key in ("type", "role") if key in fields_of(shape)]
    words = [values[0] for values in tags if len(values) == 1 and isinstance(values[0], str)]
    words += [values[0] for values in tags if len(values) > 1 and isinstance(values[0], str) and values[0] not in WORDS]
    return f"<{words[0]}>" if words else ""


class Walk:
    def __init__(self, api):
        self.api = api
        self.seen = set()  # a shape's fields are listed only where it is first served
        root, base = ROOTS[api]
        self.classes = self.of_fields(root, {"model": "m"} | base, lambda body: body, api)

    def read(self, body):
        history = "input" if self.api == "responses" else "messages"
        if isinstance(body[history], list):
            body = body | {history: [QUESTION, *body[history]]}
        try:
            request = READERS[self.api](body, OPTIONS)
        except RequestError:
            return None
        asked = (request.conversation, request.choices, request.compaction, request.clearings, request.mcp)
        return asked, {*request.intake.ignored, *request.intake.skipped_tools}

    def compare(self, body, usual_body):
        reading, usual = self.read(body), self.read(usual_body)
        if reading is None:
            return "refused"
        if reading[1] - usual[1]:
            return "named"
        return "harmless" if reading[0] == usual[0] else "served"

    def of_fields(self, shape, usual, place, path):
        """`place` puts an object of this shape into a request."""
        classes = {}
        for name, hint in sorted(fields_of(shape).items(), key=lambda field: field[0] != "tools"):

            def with_value(value, name=name):
                return place(usual | {name: value})

            plain = [option for option in options_of(hint) if not list(shapes_in(option))]
            values = [value for option in plain for value in values_of(option) if value != usual.get(name)]
            if values:
                outcomes = {self.compare(with_value(value), place(usual)) for value in values}
                classes[f"{path}.{name}"] = min(outcomes, key=RANKS.index)
            for inner, wrap in shapes_in(hint):
                found = self.of_shape(inner, lambda value, wrap=wrap: with_value(wrap(value)), place(usual))
                for rest, kind in found.items():
                    classes.setdefault(f"{path}.{name}{label_of(inner)}{rest}", kind)
        return classes

    def of_shape(self, shape, place, body_without):
        usual = smallest(shape)
        kind = self.compare(place(usual), body_without)
        if kind in ("refused", "named"):
            return {"": kind}
        if shape in self.seen and kind == "served":
            return {"": kind}
        seen_before = set(self.seen)
        self.seen.add(shape)
        fields = self.of_fields(shape, usual, place, "")
        if kind == "harmless" and set(fields.values()) <= {"harmless"} and place(usual) != body_without:
            self.seen = seen_before  # the same shapes may matter in another place
            return {"": "harmless"}
        return ({"": "served"} if label_of(shape) else {}) | fields


def table():
    classes = {path: kind for api in ROOTS for path, kind in Walk(api).classes.items()}
    classes |= {path: "served" for path in SERVED_LATER if path in classes}
    return [f"{kind:9}{path}" for path, kind in classes.items() if not path.endswith(EVERYWHERE)]


if __name__ == "__main__":
    print(*table(), sep="\n")
