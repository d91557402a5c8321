"""One tolerant reader for JSON, Python literals and Gemma's notation. It writes JSON as it goes.

The reader alternates between two steps, with a stack of the open containers in place of recursion:

1. Read a value: a string, a word such as a number, or the opener of a container.
2. Go to the next value: pass any closers, a comma and, in an object, a key.

All three notations are always understood. A `Dialect` says which one the model should have written, and whatever
belongs to another is reported as a repair.

Every dialect accepts whatever JSON accepts. So wherever the reader gives up, the rest of the model's text cannot turn
what has been written into valid JSON.
"""

import re
from functools import partial
from json.encoder import encode_basestring
from typing import NamedTuple

from descant.core.events import Repair
from descant.core.schema import STRING, Schema
from descant.core.surrogates import STOP, SURROGATES, without_lone_escapes
from descant.parse.choices import Alternatives, Found, Kind, Option, TextUntil
from descant.parse.dialects import PYTHON, Dialect
from descant.parse.loose import QUOTE, spaced
from descant.parse.phrases import ahead, chars, exact, field, seq
from descant.parse.raw_strings import RawString
from descant.parse.raw_values import read_raw_value
from descant.parse.scalars import miswritten_scalar_json, scalar_json, type_of_scalar
from descant.parse.scanner import Scanner, Sink, Step
from descant.parse.strings import read_quoted

_CLOSER_OF = {"{": "}", "[": "]", "(": ")"}
_JSON_OPENER_OF = {"}": "{", "]": "["}
_CONTAINER_TYPES = {"{": "object", "[": "array", "(": "array"}
_WORD = TextUntil([Option(Kind.MATCH, chars("\0-*,/:-@\\[-^`{-\U0010ffff"))])
_KEY_CHARS = rf":=,{{}})\"'<\n{SURROGATES}"
BARE_KEY = spaced(field("key", seq(chars(rf"^\s\[\]({_KEY_CHARS}"), chars(f"^{_KEY_CHARS}", 0, 127))), chars(":="))
_BARE_KEY = Alternatives.of(BARE_KEY)
_UNPACKED = Alternatives.of(spaced(exact("**"), exact("{"), ahead(QUOTE)))
_LAST_KEY = re.compile(r'"([^"]*)"\s*:\s*$')
_LONGEST_KEY = 200
_REST = TextUntil([])
_PORTION = 1000  # characters
_NO_SCHEMA = Schema(None)


class Outcome(NamedTuple):
    """How reading ended. `unclosed` is what would finish the JSON, if it stopped just after a whole value.

    The last brace of a call's arguments is always left for the caller, who may yet find them invalid.
    """

    whole: bool
    unclosed: str = ""


WHOLE = Outcome(True)
BROKEN = Outcome(False)
# Ends arguments that would otherwise pass for JSON, even with the readers of partial JSON that some SDKs use.
SPOILER = ", ?"


class LiteralReader:
    """Reads one value, and adds what it had to mend to `repairs`.

    value := string | word | "[" values "]" | "(" values ")" | "{" (key ":" value),* "}"
    """

    def __init__(
        self,
        scanner: Scanner,
        dialect: Dialect,
        sink: Sink,
        repairs: set[Repair],
        schema: Schema = _NO_SCHEMA,
        *,
        quotes_all: bool = False,
    ) -> None:
        self._scanner = scanner
        self._dialect = dialect
        self._sink = sink
        self._write = sink.write
        self._repairs = repairs
        self._open: list[tuple[str, str]] = []  # for each container, the model's closer and JSON's
        self._schema = schema  # of the outermost object
        self._quotes_all = quotes_all  # then the quotes around that object's values say nothing about their types
        self._key = ""
        self._is_arguments = False
        self._lone: set[int] = set()  # the depths of parentheses that have had no comma, and so are no tuple yet

    def value(self) -> Step[Outcome]:
        """Read values until every open container has closed."""
        while True:
            space, char = yield from self._scanner.skip_space()
            self._write(space)
            if char == "{":
                self._enter(char, "}")
                outcome = yield from self._to_next_value(first=True)
            elif char in _CLOSER_OF:
                self._enter(char, "]")
                outcome = yield from self._to_next_value(first=True)
            elif (yield from self._scalar()):
                outcome = yield from self._to_next_value(first=False)
            else:
                return BROKEN
            if outcome:
                return outcome

    def members(self, opener: str | None) -> Step[Outcome]:
        """Read an object. `opener` is `{`, or `(` for Python's keyword arguments, or None if it is open already."""
        self._is_arguments = True
        if opener:
            self._enter(opener, "}")
        else:
            self._open.append(("}", "}"))
            self._write("{")
        outcome = yield from self._to_next_value(first=True)
        if outcome:
            return outcome
        return (yield from self.value())

    def _enter(self, opener: str, json_closer: str) -> None:
        if opener == "(":
            self._repair_unless_in("python")
        self._scanner.position += 1
        self._open.append((_CLOSER_OF[opener], json_closer))
        if opener == "(" and json_closer == "]":
            self._lone.add(len(self._open))
        self._write(_JSON_OPENER_OF[json_closer])

    def _to_next_value(self, *, first: bool) -> Step[Outcome | None]:
        """Pass closers, a comma and a key. Return None if a value comes next.

        `first` says that the innermost container has just opened, so that no comma is due.
        """
        scanner = self._scanner
        while self._open:
            closers = self._open[-1]
            json_closer = closers[1]
            space, char = yield from scanner.skip_space()
            if char == "," and not first:
                scanner.position += 1
                self._lone.discard(len(self._open))
                space_after, char = yield from scanner.skip_space()
                if char in closers:
                    self._repair_unless_in("python", repair="comma")
                else:
                    space += "," + space_after
            elif char not in closers and not first:
                if not (yield from self._lacks_only_a_comma()):
                    unclosed = "".join(closer for _, closer in reversed(self._open))
                    return Outcome(False, unclosed)
                self._repairs.add("comma")
                space += ","

            if char == "*" and closers == (")", "}") and (yield from scanner.take(_UNPACKED)):
                self._repairs.add("literal")
                self._open.append(("}", ""))  # its members join those of the call

            if char not in closers:
                self._write(space)
                if json_closer == "]":
                    return None
                has_key = yield from self._read_key()
                if has_key:
                    return None
                return BROKEN

            if len(self._open) in self._lone and not first:
                return BROKEN  # `(1)` is not a list, but `[` has been written
            self._lone.discard(len(self._open))
            scanner.position += 1
            self._open.pop()
            if self._is_arguments and not self._open:
                self._write(space)
                return Outcome(True, json_closer)
            self._write(space + json_closer)
            first = False
        return WHOLE

    def _lacks_only_a_comma(self) -> Step[bool]:
        if self._dialect.syntax != "gemma" or len(self._open) > 1:
            return False
        key = yield from self._scanner.peek(_BARE_KEY)
        return key is not None and self._schema.declares(key["key"])

    def _read_key(self) -> Step[bool]:
        """Read a key, quoted or bare, and its colon. Return whether they were there."""
        scanner = self._scanner
        opener = yield from scanner.peek(self._dialect.string_openers)
        if opener:
            closed = yield from self._string(opener)
            if not closed:
                return False
            space, char = yield from scanner.skip_space()
            if char != ":":
                return False
            scanner.position += 1
            self._key = ""
            self._write(space + ":")
            return True
        bare = yield from scanner.take(_BARE_KEY)
        if not bare:
            return False
        self._repair_unless_in("python", "gemma")
        self._key = bare["key"].rstrip()
        colon = ": " if bare.text.endswith("=") else ":"
        self._write(encode_basestring(self._key) + colon)
        return True

    def _scalar(self) -> Step[bool]:
        """Read a string or a word, and return whether it was a whole value."""
        opener = yield from self._scanner.peek(self._dialect.string_openers)
        if opener and opener.kind is Kind.DATA and self._quotes_all and len(self._open) == 1:
            return (yield from self._raw_value(opener, self._schema.member(self._key).types()))
        if opener:
            return (yield from self._string(opener))
        pieces: list[str] = []
        yield from self._scanner.copy(_WORD, Sink(pieces.append))
        word = "".join(pieces)
        as_json = scalar_json(word) or self._mended(word)
        if not as_json:
            self._write(word)
            return False
        if not scalar_json(word):
            self._repairs.add("literal")
        elif as_json != word:
            self._repair_unless_in("python", "gemma")
        self._write(as_json)
        return True

    def _mended(self, word: str) -> str | None:
        """Read `FALSE` or `007`, if it is the value of an argument that cannot be a string."""
        key = _LAST_KEY.search(self._sink.tail(_LONGEST_KEY))
        if len(self._open) > 1 or not key:
            return None
        return miswritten_scalar_json(word, self._schema.member(key[1]).types())

    def _string(self, opener: Found) -> Step[bool]:
        """Read the string whose opener has just been seen, and return whether it closed."""
        if opener.kind is Kind.DATA:
            return (yield from self._raw_value(opener, STRING))
        scanner = self._scanner
        scanner.consume(opener)
        if opener.text != '"':
            self._repair_unless_in("python")
        content = self._dialect.quoted_string(opener.text)
        return (yield from read_quoted(scanner, content, self._sink, self._note_in_string, self._repairs.add))

    def _raw_value(self, opener: Found, types: frozenset[str]) -> Step[bool]:
        self._scanner.consume(opener)
        if opener.detail:
            self._repairs.add(opener.detail)
        run = self._dialect.raw_string
        copy = RawString(self._scanner, run, self._schema, self._sink, self._repairs).copy
        gather = partial(UnquotedValue, dialect=PYTHON, repairs=self._repairs)
        return (yield from read_raw_value(self._scanner, run, types, gather, self._sink, copy))

    def _note_in_string(self, repair: Repair) -> None:
        self._repair_unless_in("python", repair=repair)

    def _repair_unless_in(self, *syntaxes: str, repair: Repair = "literal") -> None:
        """Report a repair, unless the dialect is one of those in which what was just read is correct."""
        if self._dialect.syntax not in syntaxes:
            self._repairs.add(repair)


class UnquotedValue:
    """A value that may be of a type other than string.

    A container is rewritten a portion at a time while it arrives, so that its last token costs no more than another.
    """

    def __init__(self, types: frozenset[str], *, dialect: Dialect, repairs: set[Repair]) -> None:
        self._types = types
        self._dialect = dialect
        self._repairs = repairs
        self._portions: list[str] = []
        self._unread = ""
        self._opener = ""  # the first character after any whitespace
        self._container: WholeJson | None = None

    def add(self, text: str) -> None:
        self._unread += text
        if len(self._unread) >= _PORTION:
            self._read_portion()

    def text(self) -> str:
        return "".join(self._portions) + self._unread

    def typed_json(self) -> str | None:
        self._read_portion()
        if not self._container:
            return self._as_scalar(self.text().strip())
        written = self._container.finish()
        if written and _has_lone_escape(self.text()):  # the only repair in there that loses something
            self._repairs.add("escape")
        return written

    def _read_portion(self) -> None:
        portion, self._unread = self._unread, ""
        self._portions.append(portion)
        if not self._opener:
            portion = portion.lstrip()
            self._opener = portion[:1]
            if _CONTAINER_TYPES.get(self._opener) in self._types:
                self._container = WholeJson(self._dialect)
        if self._container:
            self._container.feed(portion)

    def _as_scalar(self, word: str) -> str | None:
        scalar = scalar_json(word)
        if scalar:
            return scalar if type_of_scalar(scalar) in self._types else None
        mended = miswritten_scalar_json(word, self._types)
        if mended:
            self._repairs.add("literal")
        return mended


def _has_lone_escape(text: str) -> bool:
    plain = text.replace("\\\\", "__")  # each escaped backslash would cost a call
    return without_lone_escapes(plain) != plain


class WholeJson:
    """Rewrites a text that comes in portions as JSON."""

    def __init__(self, dialect: Dialect) -> None:
        self._scanner = Scanner()
        self._pieces: list[str] = []  # of the latest portion
        self._written: list[str] = []
        self._is_one_value = False
        self._reading = self._read(dialect)

    def feed(self, portion: str) -> None:
        self._scanner.push(portion)
        next(self._reading, None)
        self._written.append("".join(self._pieces))
        self._pieces.clear()

    def finish(self) -> str | None:
        """Give the JSON, or None if the text was not exactly one value."""
        self.feed(STOP)
        if not self._is_one_value:
            return None
        return "".join(self._written).strip()

    def _read(self, dialect: Dialect) -> Step[None]:
        reader = LiteralReader(self._scanner, dialect, Sink(self._pieces.append), set())
        outcome = yield from reader.value()
        rest: list[str] = []
        yield from self._scanner.copy(_REST, Sink(rest.append))
        self._is_one_value = outcome.whole and not "".join(rest).strip()


def whole_json(text: str, dialect: Dialect) -> str | None:
    """Write text as JSON if it is exactly one value, and return None if it is not."""
    rewriting = WholeJson(dialect)
    rewriting.feed(text)
    return rewriting.finish()
