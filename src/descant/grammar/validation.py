"""Checks after the fact. They stand behind every grammar, for whatever an engine or a dialect could not enforce.

A check that is sure to be quick runs in place. Any other runs in a helper process, and its caller waits.
"""

import json
import math
import random
import re
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import jsonschema_rs
import msgspec

from descant.core.apart import TooCostlyError, apart
from descant.core.conversation import InputGrammar
from descant.core.repeated_keys import key_with_two_values
from descant.core.schema import Schema
from descant.errors import OutputError, RequestError
from descant.grammar.caching import sized_cache
from descant.grammar.javascript import with_strict_patterns

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

T = TypeVar("T")

_LONGEST_PROBLEM = 300
_LONGEST_SCHEMA = 1_000_000
_MOST_REFERENCES = 5000  # compiling a chain of them takes quadratic time
_LARGEST_UNFOLDED = 5000
_MOST_LARK_PARTS = 800
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")

# Without these words, a check takes at most the schema's length times the value's.
_UNFORESEEABLE = re.compile(rb'"(?:pattern":"|patternProperties"|regex"|\$ref"|\$\w+Ref"|unevaluated)')
_QUICK_SCHEMA = 32_000
_QUICK_VALUE = 100_000
_QUICK_PRODUCT = 100_000_000
_CACHED_CHARACTERS = 2_000_000  # of schemas; compiled, they take about 25 times as many bytes

_is_helper = ContextVar("is_helper", default=False)


def apart_with_checks(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in a helper process, which also makes that function's checks and starts no helper of its own."""
    result: T = apart(_call_as_helper, function, *arguments)
    return result


def _call_as_helper(function: Callable[..., T], *arguments: Any) -> T:
    _is_helper.set(True)
    return function(*arguments)


def _apart_unless_helper(check: Callable[..., T], *arguments: Any) -> T:
    if _is_helper.get():
        return check(*arguments)
    return apart(check, *arguments)


def weight_of(schema: Any) -> float:
    """A schema's length, or infinity if its length says nothing of its cost."""
    try:
        text = msgspec.json.encode(schema)
    except (ValueError, TypeError, RecursionError):
        return math.inf
    if len(text) > _QUICK_SCHEMA or _UNFORESEEABLE.search(text):
        return math.inf
    return len(text)


def is_quick(weight: float, length: int) -> bool:
    """Whether a schema of this weight judges any value of this length in a few milliseconds."""
    return length <= longest_quick(weight)


def longest_quick(weight: float) -> int:
    """The length up to which values are quick to judge. It is negative if none is."""
    if weight > _QUICK_SCHEMA:
        return -1
    return min(_QUICK_VALUE, int(_QUICK_PRODUCT / max(weight, 1)))


class Validator:
    """A JSON Schema, ready to judge values. An invalid one is a RequestError that names `param`.

    Without `formats`, the keyword `format` is only a hint, even in the drafts that check it.
    """

    def __init__(self, schema: Any, param: str, *, formats: bool = True) -> None:
        self._param = param
        self._formats = formats
        self._weight = weight_of(schema)
        try:
            self._text = _as_text(schema)
            problem = self._own_problem()
        except (ValueError, RecursionError, TooCostlyError) as error:
            problem = _describe(error)
        if problem:
            raise RequestError(f"not a usable JSON Schema: {problem}", param=param)

    def fitting(self, values: list[Any]) -> list[Any]:
        """Those of the schema's own values that fit it."""
        try:
            return self._run(_fitting, len(repr(values)), values)
        except TooCostlyError as error:
            raise RequestError(f"not a usable JSON Schema: {error}", param=self._param) from None

    def problem(self, json_text: str) -> str | None:
        """The first way in which a JSON text fails the schema, or None. OutputError if that cannot be found out."""
        try:
            return self._run(_value_problem, len(json_text), json_text)
        except TooCostlyError as error:
            raise OutputError(f"the model's output cannot be checked against its schema: {error}") from None

    def _own_problem(self) -> str | None:
        if is_quick(self._weight, 0):
            return _light_schema_problem(self._text, self._formats)
        return _apart_unless_helper(_schema_problem, self._text, self._formats, _compile)

    def _run(self, check: Callable[..., T], length: int, *arguments: Any) -> T:
        if is_quick(self._weight, length):
            return check(self._text, self._formats, *arguments)
        return _apart_unless_helper(check, self._text, self._formats, *arguments)


def _as_text(schema: Any) -> str:
    text = json.dumps(schema, allow_nan=False)
    if len(text) > _LONGEST_SCHEMA or text.count('"$ref"') > _MOST_REFERENCES:
        raise ValueError(f"the limits are {_LONGEST_SCHEMA:,} characters and {_MOST_REFERENCES:,} references")
    return text


@sized_cache(_CACHED_CHARACTERS)
def _light_schema_problem(schema_text: str, formats: bool) -> str | None:
    """Keep only the verdict. Most tools are never called, and such a schema is soon compiled again."""
    return _schema_problem(schema_text, formats, _compile_afresh)


def _schema_problem(schema_text: str, formats: bool, compile_schema: Callable[[str, bool], object]) -> str | None:
    try:
        compile_schema(schema_text, formats)
    except (ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
        return _describe(error)
    return None


def _fitting(schema_text: str, formats: bool, values: list[Any]) -> list[Any]:
    return list(filter(_compile(schema_text, formats).is_valid, values))


def _value_problem(schema_text: str, formats: bool, json_text: str) -> str | None:
    validator = _compile(schema_text, formats)
    repeated = key_with_two_values(json_text)
    if repeated is not None:
        return f"the key {repeated[:_LONGEST_PROBLEM]!r} has two values"
    try:
        value = json.loads(json_text, parse_constant=_refuse_constant)
        if validator.is_valid(value):
            return None
        if _is_small_unfolded(json.loads(schema_text)):
            validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        return _describe(error)
    except (ValueError, RecursionError) as error:
        return f"not valid JSON: {_describe(error)}"
    return "the value does not fit the schema"


def _is_small_unfolded(schema: Any) -> bool:
    """To find a cause the validator takes every path through the references, and those can double at each level."""
    resolve, waiting = Schema(schema).resolve, [schema]
    for _ in range(_LARGEST_UNFOLDED):
        if not waiting:
            return True
        if isinstance(node := waiting.pop(), dict):
            targets = [resolve(node[key]) for key in _REFERENCES if isinstance(node.get(key), str)]
            if None in targets:
                return False
            waiting += [child for child in (*node.values(), *targets) if isinstance(child, dict | list)]
        elif isinstance(node, list):
            waiting += [child for child in node if isinstance(child, dict | list)]
    return False


@sized_cache(_CACHED_CHARACTERS)
def _compile(schema_text: str, formats: bool) -> jsonschema_rs.Validator:
    return _compile_afresh(schema_text, formats)


def _compile_afresh(schema_text: str, formats: bool) -> jsonschema_rs.Validator:
    schema = json.loads(schema_text)
    if not isinstance(schema, dict | bool):
        raise ValueError("expected an object")
    if '"pattern' in schema_text:
        schema = with_strict_patterns(schema)
    validate_formats = None if formats else False  # None leaves it to the schema's draft
    return jsonschema_rs.validator_for(schema, validate_formats=validate_formats, retriever=_refuse_to_fetch)


def _refuse_to_fetch(address: str) -> NoReturn:
    raise ValueError("a $ref must point inside the schema")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _describe(error: Exception) -> str:
    message = str(getattr(error, "message", error))
    if len(message) > _LONGEST_PROBLEM:  # the message quotes the value, and gives the cause after it
        message = f"{message[: _LONGEST_PROBLEM // 2]}…{message[-_LONGEST_PROBLEM // 2 :]}"
    path = "".join(f"/{step}" for step in getattr(error, "instance_path", ()))
    return f"at {path}, {message}" if path else message


def check_input_grammar(grammar: InputGrammar, param: str) -> None:
    # llguidance follows rules and brackets on the native stack, and ends the process if that overflows.
    if grammar.syntax == "lark" and sum(map(grammar.definition.count, ":([{")) > _MOST_LARK_PARTS:
        raise RequestError(f"a grammar may have at most {_MOST_LARK_PARTS} rules and brackets", param=param)
    try:
        problem = apart(_grammar_problem, grammar)
    except TooCostlyError as error:
        raise RequestError(f"not a usable {grammar.syntax} grammar: {error}", param=param) from None
    if problem:
        raise RequestError(f"not a valid {grammar.syntax} grammar: {_first_line(problem)}", param=param)


def input_problem(grammar: InputGrammar, text: str) -> str | None:
    """How a custom tool's input fails its grammar, or None. OutputError if that cannot be found out."""
    check_input_grammar(grammar, "tools")
    try:
        return apart(_input_problem, grammar, text)
    except TooCostlyError as error:
        raise OutputError(f"the model's input cannot be checked against its tool's grammar: {error}") from None


def _grammar_problem(grammar: InputGrammar) -> str:
    return _matcher(grammar).get_error()


def _input_problem(grammar: InputGrammar, text: str) -> str | None:
    matcher, data = _matcher(grammar).deep_copy(), text.encode(errors="replace")
    taken = matcher.try_consume_tokens(list(data))
    if taken < len(data):
        position = len(data[:taken].decode(errors="ignore"))
        return f"the input leaves its grammar at character {position}: {text[position : position + 20]!r}"
    return None if matcher.is_accepting() else "the input ends before its grammar is complete"


def lark_problem(source: str) -> str | None:
    from llguidance import LLMatcher

    return _first_line(LLMatcher.validate_grammar(LLMatcher.grammar_from_lark(source))) or None


def runs_on(definition: str, closer: str) -> bool:
    """Whether a client's Lark grammar can take `closer` for more input, so that llguidance would never leave it.

    This asks at the end of a few short inputs. It finds the usual case, a last terminal that matches any text.
    """
    try:
        return _apart_unless_helper(_runs_on, definition, closer)
    except TooCostlyError:
        return True  # the input is then left free, and only checked


def _runs_on(definition: str, closer: str) -> bool:
    chooser = random.Random(0)
    for _ in range(8 if closer else 0):
        matcher = _matcher(InputGrammar("lark", definition)).deep_copy()
        for _ in range(200):
            if matcher.is_accepting() and matcher.validate_tokens(list(closer.encode())) > _layout_length(closer):
                return True
            allowed = [byte for byte, bias in enumerate(matcher.compute_logit_bias()[:128]) if bias]
            if not allowed:
                break
            matcher.consume_token(10 if 10 in allowed and chooser.random() < 0.3 else chooser.choice(allowed))
    return False


def _layout_length(closer: str) -> int:
    return len(closer) - len(closer.lstrip())


def _first_line(message: str) -> str:
    return message.strip().partition("\n")[0][:_LONGEST_PROBLEM]


@lru_cache(maxsize=64)
def _matcher(grammar: InputGrammar) -> "LLMatcher":
    """A matcher over single bytes, at its start. Copy it before use."""
    from llguidance import LLMatcher

    read = LLMatcher.grammar_from_lark if grammar.syntax == "lark" else LLMatcher.grammar_from_regex
    return LLMatcher(_bytes_tokenizer(), read(grammar.definition.encode(errors="replace").decode()), log_level=0)


@cache
def _bytes_tokenizer() -> "LLTokenizer":
    from llguidance import LLTokenizer

    return LLTokenizer("byte")
