"""Arguments written as elements within elements, so that the schema is needed at every depth."""

from dataclasses import dataclass
from functools import partial
from json.encoder import encode_basestring

from descant.core.events import Repair
from descant.core.schema import Schema
from descant.core.surrogates import SURROGATES
from descant.formats import CallSpelling
from descant.formats.patterns import split
from descant.parse.boundary import Boundary
from descant.parse.bracketed import BROKEN, Outcome, UnquotedValue
from descant.parse.choices import Alternatives, Kind, Option, TextUntil
from descant.parse.dialects import JSON
from descant.parse.loose import any_of, loosely, markers_in
from descant.parse.marks import ParserMarks
from descant.parse.phrases import END, NOTHING, SPACE, ahead, chars, either, exact, field, initial, maybe, seq, unnamed
from descant.parse.raw_values import read_raw_value
from descant.parse.scanner import Scanner, Sink, Step
from descant.parse.slips import slips

_BARE_TAG = seq(exact("<"), field("key", chars(r"/\w\-.", 1, 128)), exact(">"))
_ANY_TAG = seq(exact("<"), chars(rf"^<>\n{SURROGATES}", 1, 128), exact(">"))
_SHORT_TEXT = chars(rf"^<\]{SURROGATES}", 0, 200)


class NestedPhrases:
    def __init__(self, spelling: CallSpelling, marks: ParserMarks, boundary: Boundary) -> None:
        opener, closer = (loosely(part, marks) for part in split(spelling.argument, "value"))
        self.item = spelling.item
        self.tag = Alternatives([Option(Kind.CLOSER, seq(SPACE, closer)), Option(Kind.ARGUMENT, seq(SPACE, opener))])
        # The next tag may be a parent's closer, so only what follows that tells structure from a quotation.
        parent_closer = seq(unnamed(closer), SPACE, either(initial(either(opener, boundary.ends)), END))
        structure = ahead(seq(SPACE, either(unnamed(opener), parent_closer, boundary.follows_value, END)))
        options = [Option(Kind.BREAK, boundary.breaks_raw), Option(Kind.CLOSER, seq(closer, structure))]
        marker = split(spelling.argument, "key")[0].removesuffix("<")  # what may stand before every tag
        if markers_in(marker):
            options += _remains_of_markup(marker, marks)
        self.value = TextUntil(options)
        content = either(seq(chars(r"\w/"), _SHORT_TEXT, any_of([marker], marks)), unnamed(opener))
        self.repeated_tag = Alternatives.of(seq(_BARE_TAG, ahead(content)) if marker else NOTHING)


def _remains_of_markup(marker: str, marks: ParserMarks) -> list[Option]:
    """A value may mention a marker or a tag among its words. Where one touches other text, a tag has slipped."""
    whole = loosely(marker, marks)
    mention = seq(whole, maybe(_ANY_TAG))
    slipped = any_of(slips(marker), marks)
    return [
        Option(Kind.DATA, seq(mention, maybe(mention), ahead(chars("\\s\"'`")))),
        Option(Kind.BREAK, whole),
        Option(Kind.BREAK, seq(slipped, _BARE_TAG)),
    ]


@dataclass
class _Element:
    key: str
    schema: Schema
    closer: str
    members: int = 0


class NestedReader:
    """element := opener (element* | value) closer"""

    def __init__(
        self, scanner: Scanner, phrases: NestedPhrases, schema: Schema, sink: Sink, repairs: set[Repair]
    ) -> None:
        self._scanner, self._phrases, self._sink = scanner, phrases, sink
        self._gather = partial(UnquotedValue, dialect=JSON, repairs=repairs)
        self._open = [_Element("", schema, "}")]

    def read(self) -> Step[Outcome]:
        self._sink.write("{")
        closed = None  # the key of the element that ended last
        while found := (yield from self._scanner.peek(self._phrases.tag)):
            if found.kind is Kind.ARGUMENT:
                self._scanner.consume(found)
                if not (yield from self._element(found["key"])):
                    return BROKEN
                closed = found["key"]
            elif len(self._open) > 1 and found["key"] in ("", self._open[-1].key):
                self._scanner.consume(found)
                closed = self._open[-1].key
                self._sink.write(self._open.pop().closer)
            elif found["key"] == closed:
                self._scanner.consume(found)
            else:
                break
        return Outcome(False, "".join(element.closer for element in reversed(self._open)))

    def _element(self, key: str) -> Step[bool]:
        parent, write = self._open[-1], self._sink.write
        in_list = parent.closer == "]"
        schema = parent.schema.item(parent.members) if in_list else parent.schema.member(key)
        write((", " if parent.members else "") + ("" if in_list else f"{encode_basestring(key)}: "))
        parent.members += 1
        repeated = yield from self._scanner.peek(self._phrases.repeated_tag)
        if repeated and repeated["key"] == key:
            write("{")
            return False  # the tag may be a repeat, or the start of the value
        types = schema.types()
        found = (yield from self._scanner.peek(self._phrases.tag)) if types & {"array", "object"} else None
        if found and (found.kind is Kind.ARGUMENT or "string" not in types):
            is_list = "array" in types and ("object" not in types or found["key"] == self._phrases.item)
            self._open.append(_Element(key, schema, "]" if is_list else "}"))
            write("[" if is_list else "{")
            return True
        copy = partial(self._copy, key)
        return (yield from read_raw_value(self._scanner, self._phrases.value, types, self._gather, self._sink, copy))

    def _copy(self, key: str, sink: Sink) -> Step[bool]:
        while True:
            found = yield from self._scanner.copy(self._phrases.value, sink)
            if found.kind in (Kind.END, Kind.BREAK):
                return False
            text = self._scanner.spell(found)
            if found.kind is Kind.CLOSER and found["key"] in ("", key):
                return True
            sink.write(text)
