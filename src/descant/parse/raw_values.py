"""Values that a model writes without quotes, so that only the schema tells `2` from `"2"`."""

from collections.abc import Callable
from functools import lru_cache
from json.encoder import encode_basestring
from typing import Protocol

from descant.core.schema import STRING
from descant.parse.choices import Alternatives, Kind, Option, TextUntil
from descant.parse.phrases import SPACE, chars, either, exact, one_of, seq
from descant.parse.scanner import Scanner, Sink, Step
from descant.parse.strings import escaping

_WORDS = one_of(map(exact, ("null", "None", "true", "True", "false", "False")))
_NUMBER = seq(chars(r"\-0-9"), chars(r"\-+.0-9eE", 0, 1024))


class Gathering(Protocol):
    """A value's text, held until its end shows its type."""

    def add(self, text: str) -> None: ...

    def text(self) -> str: ...

    def typed_json(self) -> str | None:
        """Give the whole value as JSON, if it is of one of its types other than string."""


def read_raw_value(
    scanner: Scanner,
    run: TextUntil,
    types: frozenset[str],
    gather: Callable[[frozenset[str]], Gathering],
    sink: Sink,
    copy: Callable[[Sink], Step[bool]],
) -> Step[bool]:
    """Write one value as JSON. `copy` reads its text as `run`, and says whether the value was closed."""
    if types == STRING or ("string" in types and not (yield from _may_be_typed(scanner, run, types))):
        sink.write('"')
        if closed := (yield from copy(escaping(sink))):
            sink.write('"')
        return closed
    value = gather(types)
    closed = yield from copy(Sink(value.add))
    if closed:
        sink.write(value.typed_json() or encode_basestring(value.text()))
    else:
        sink.write(encode_basestring(value.text())[:-1])
    return closed


@lru_cache(maxsize=256)
def _typed_start(run: TextUntil) -> Alternatives:
    """How a value starts if it may turn out not to be a string. Any other can be streamed at once."""
    closer = chars("".join(sorted(run.phrase.first - exact("\n").first)))
    return Alternatives(
        [
            Option(Kind.MATCH, seq(SPACE, exact("{")), "object"),
            Option(Kind.MATCH, seq(SPACE, exact("[")), "array"),
            Option(Kind.MATCH, seq(SPACE, either(_WORDS, _NUMBER), SPACE, closer)),
        ]
    )


def _may_be_typed(scanner: Scanner, run: TextUntil, types: frozenset[str]) -> Step[bool]:
    found = yield from scanner.peek(_typed_start(run))
    return found is not None and (found.detail is None or found.detail in types)
