"""One call's arguments, in any syntax, and the status that they earn."""

from __future__ import annotations  # or those of inner functions would be evaluated for every call

import json
from functools import cached_property

from descant.core.events import CallStatus, Repair
from descant.core.repeated_keys import key_with_two_values
from descant.core.schema import Schema
from descant.core.surrogates import STOP, TRUNCATED, without_surrogates
from descant.formats import CallSpelling, Format
from descant.parse.boundary import Boundary
from descant.parse.bracketed import BROKEN, SPOILER, WHOLE, LiteralReader, Outcome, whole_json
from descant.parse.choices import Alternatives, Kind, Option, TextUntil
from descant.parse.dialects import JSON, Dialect
from descant.parse.marks import ParserMarks
from descant.parse.nested import NestedPhrases, NestedReader
from descant.parse.phrases import either, exact
from descant.parse.scanner import Scanner, Sink, Step
from descant.parse.tag_phrases import TagPhrases
from descant.parse.tags import TagReader

_NULL = Alternatives.of(either(exact("null"), exact("None")))


class ArgumentPhrases:
    """What the argument readers look for in one format. Each part is compiled when it is first needed."""

    def __init__(self, format: Format, marks: ParserMarks, boundary: Boundary) -> None:
        self._format, self._marks, self._boundary = format, marks, boundary
        self._dialects: dict[tuple[str, str], Dialect] = {}

    @cached_property
    def ending(self) -> Alternatives:
        return Alternatives.of(either(self._boundary.ends, exact(STOP)))

    @cached_property
    def resumption(self) -> Alternatives:
        return Alternatives.of(either(self._boundary.resumes, exact(TRUNCATED)))

    @cached_property
    def unreadable(self) -> TextUntil:
        return TextUntil([Option(Kind.BREAK, either(self._boundary.ends, self._boundary.resumes))])

    @cached_property
    def raw_body(self) -> TextUntil:
        return TextUntil([Option(Kind.BREAK, self._boundary.breaks)])

    @cached_property
    def tags(self) -> TagPhrases:
        return TagPhrases((s for s in self._format.calls if s.syntax == "tags"), self._marks, self._boundary)

    @cached_property
    def nested(self) -> NestedPhrases:
        spelling = next(spelling for spelling in self._format.calls if spelling.syntax == "nested")
        return NestedPhrases(spelling, self._marks, self._boundary)

    def dialect(self, spelling: CallSpelling) -> Dialect:
        key = spelling.syntax, spelling.quote
        if key not in self._dialects:
            raw_quote = spelling.quote if spelling.syntax == "gemma" else ""
            self._dialects[key] = Dialect(spelling.syntax, raw_quote, self._marks, self._boundary)
        return self._dialects[key]


class Arguments:
    """Reads arguments into `sink`. Afterwards they are one JSON object if `status` is ok or repaired, else not JSON."""

    def __init__(
        self, scanner: Scanner, phrases: ArgumentPhrases, spelling: CallSpelling, sink: Sink, repairs: set[Repair]
    ) -> None:
        self._scanner, self._phrases, self._spelling, self._sink = scanner, phrases, spelling, sink
        self.repairs = repairs
        self.failure: CallStatus | None = None

    @property
    def status(self) -> CallStatus:
        return self.failure or ("repaired" if self.repairs else "ok")

    def read(self, schema: Schema) -> Step[None]:
        scanner, syntax = self._scanner, self._spelling.syntax
        _, char = yield from scanner.skip_space()
        tagged = syntax in ("tags", "nested")
        if char == "{" or (char == "(" and syntax == "python"):
            if tagged:
                self.repairs.add("literal")
            outcome = yield from self._literal(schema).members(char)
            if outcome.whole and syntax == "tags" and (yield from scanner.peek(self._phrases.tags.closer)):
                self._sink.write(SPOILER)  # the object may be the value of an argument that has lost its opener
                outcome = BROKEN
        elif tagged:
            reader = (
                TagReader(scanner, self._phrases.tags, schema, self._sink, self.repairs)
                if syntax == "tags"
                else NestedReader(scanner, self._phrases.nested, schema, self._sink, self.repairs)
            )
            outcome = yield from reader.read()
            yield from self._settle(outcome, implied="}")
            return
        else:
            outcome = yield from self._instead_of_an_object(char)
        yield from self._settle(outcome)

    def read_unbracketed(self, schema: Schema) -> Step[None]:
        """Read arguments that stand beside the name, as members of the call's own object."""
        self.repairs.add("misplaced_member")
        yield from self._settle((yield from self._literal(schema).members(None)))

    def read_rest(self) -> Step[None]:
        """The call's object breaks off before any arguments: there are none if the call ends here."""
        self._sink.write("{")
        yield from self._settle(Outcome(False, "}"), implied="}")

    def absent(self, char: str) -> None:
        """The call has no arguments before `char`."""
        self._sink.write("{" if char == TRUNCATED else "{}")
        self.failure = "truncated" if char == TRUNCATED else None

    def _literal(self, schema: Schema) -> LiteralReader:
        dialect = self._phrases.dialect(self._spelling)
        quotes_all = self._spelling.quotes_all
        return LiteralReader(self._scanner, dialect, self._sink, self.repairs, schema, quotes_all=quotes_all)

    def _instead_of_an_object(self, char: str) -> Step[Outcome]:
        """Nothing and null mean no arguments, and a string may hold them. All else is unreadable."""
        scanner, write = self._scanner, self._sink.write
        if (yield from scanner.peek(self._phrases.ending)):
            write("{}")
            return WHOLE
        pieces: list[str] = []
        if (yield from scanner.take(_NULL)):
            pieces.append('""')
        elif char == '"':
            dialect = self._phrases.dialect(self._spelling)
            if not (yield from LiteralReader(scanner, dialect, Sink(pieces.append), set()).value()).whole:
                write("{" + "".join(pieces))
                return BROKEN
        if pieces:
            decoded = whole_json(without_surrogates(json.loads("".join(pieces))).strip() or "{}", JSON)
            if decoded and decoded.startswith("{"):
                self.repairs.add("encoded_arguments")
                write(decoded[:-1])
                return Outcome(True, "}")
        # Clients take both no text and JSON of another type for usable arguments.
        is_blank = char.isspace() or (yield from scanner.peek(self._phrases.resumption))
        if pieces or is_blank or char in "[-0123456789tfnNI":
            write("{" + "".join(pieces) + ("{" if pieces else ""))
        return BROKEN

    def _settle(self, outcome: Outcome, implied: str = "") -> Step[None]:
        """Close what lacks only its closers, if the call ends here. `implied` is a closer that is never written."""
        if outcome.whole:
            self._close(outcome.unclosed)
            return
        scanner = self._scanner
        if outcome.unclosed:
            _, char = yield from scanner.skip_space()
            if (yield from scanner.peek(self._phrases.ending)):
                self._close(outcome.unclosed)
                if outcome.unclosed != implied:
                    self.repairs.add("missing_closer")
                return
            if implied and char in '}],"':
                self._sink.write("{")  # so that the model's text cannot pass for the rest of the JSON
        found = yield from scanner.copy(self._phrases.unreadable, self._sink)
        self.failure = "truncated" if found.text == TRUNCATED else "invalid"

    def _close(self, closers: str) -> None:
        if key_with_two_values(self._sink.written() + closers) is None:
            self._sink.write(closers)
        else:
            self._sink.write(SPOILER)
            self.failure = "invalid"
