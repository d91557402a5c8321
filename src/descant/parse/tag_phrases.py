"""What the reader of tagged arguments looks for."""

from collections.abc import Iterable
from functools import cached_property, lru_cache

from descant.core.schema import ANY
from descant.core.surrogates import STOP, SURROGATES, TRUNCATED
from descant.formats import CallSpelling
from descant.formats.patterns import split
from descant.parse.boundary import Boundary
from descant.parse.choices import Alternatives, Kind, Option, TextUntil
from descant.parse.dialects import JSON, PYTHON
from descant.parse.loose import QUOTE, any_of, loosely, spaced
from descant.parse.marks import ParserMarks
from descant.parse.phrases import END, NOTHING, SPACE, Phrase, ahead, chars, either, exact, field, maybe, one_of, seq
from descant.parse.slips import slips, tags_in

_ANY_CLOSING_TAG = seq(exact("</"), chars(rf"^\s<>{STOP}{TRUNCATED}", 1, 48), exact(">"))
_ATTRIBUTES = chars(f"^<>{SURROGATES}", 0, 200)
_SHORT_TEXT = chars(f"^<{SURROGATES}", 0, 200)


class TagPhrases:
    """The phrases for all of a format's tagged spellings."""

    def __init__(self, spellings: Iterable[CallSpelling], marks: ParserMarks, boundary: Boundary) -> None:
        distinct = list({spelling.argument: spelling for spelling in spellings}.values())
        starts = any_of((split(spelling.argument, "key")[0] for spelling in distinct), marks)
        structure = either(starts, boundary.follows_value, END)
        self._tags = [Tag(spelling, marks, boundary, structure) for spelling in distinct]
        closer = one_of(tag.closer for tag in self._tags)
        self.closer = Alternatives.of(seq(SPACE, closer))
        self.end = Alternatives.of(seq(SPACE, boundary.closes))
        self.between = Alternatives(
            [
                *(Option(Kind.ARGUMENT, tag.framed_opener, tag) for tag in self._tags),
                Option(Kind.CLOSER, closer),
                Option(Kind.CALL_CLOSER, ahead(boundary.closes)),
            ]
        )
        self.openers_of = lru_cache(maxsize=64)(self._openers_of)

    def _openers_of(self, keys: tuple[str, ...], *, slipped: bool) -> Alternatives:
        """Match the opener of one of these keys, whatever characters it holds. The first key that fits is taken."""
        key = field("key", one_of(map(exact, keys)))
        options = [Option(Kind.ARGUMENT, tag.opener_of(key), tag) for tag in self._tags]
        options += [Option(Kind.SLIP, tag.quoted_opener_of(key), tag) for tag in self._tags]
        if slipped:
            slipped_openers = [(pattern, tag) for tag in self._tags for pattern in tag.slipped_openers]
            slipped_openers.sort(key=lambda entry: -len(entry[0]))
            options += [Option(Kind.SLIP, tag.framed(pattern, key), tag) for pattern, tag in slipped_openers]
        return Alternatives(option._replace(phrase=seq(SPACE, option.phrase)) for option in options)


class Tag:
    """One spelling of an argument. Its *frames* are the line ends that the template puts around a value."""

    def __init__(self, spelling: CallSpelling, marks: ParserMarks, boundary: Boundary, structure: Phrase) -> None:
        self._spelling = spelling
        self._marks = marks
        self._boundary = boundary
        self._structure = structure
        self._before, after = split(spelling.argument, "value")
        self._opening_frame = exact(self._before[len(self._before.rstrip()) :])
        self._opener = loosely(self._before, marks)

        self.closer_text = after.strip()
        self.closing_frame = after[: len(after) - len(after.lstrip())]
        self.line_end = after[len(after.rstrip()) :]
        self.closer = loosely(after, marks)
        self.framed_opener = seq(self._opener, maybe(self._opening_frame))
        self.is_one_tag = tags_in(self._before) == [self._before.strip()]  # so one slip can take the key with it
        self.string_label = dict(spelling.types).get("string", "string")
        self.dialect = PYTHON if spelling.values == "python" else JSON

    @cached_property
    def escape_opener(self) -> Alternatives:
        opener, _ = split(self._spelling.escape, "value")
        return Alternatives.of(exact(self._marks.mark(opener)))

    @cached_property
    def escaped_value(self) -> TextUntil | None:
        if not self._spelling.escape:
            return None
        _, closer = split(self._spelling.escape, "value")
        return TextUntil([Option(Kind.CLOSER, spaced(exact(self._marks.mark(closer)), self.closer))])

    @cached_property
    def opener(self) -> Alternatives:
        return Alternatives.of(self._opener)

    @cached_property
    def after_opener(self) -> Alternatives:
        """Tell an opener in a value that starts a real argument from one that is quoted, or mentioned in a text."""
        whole = seq(self._opener, _SHORT_TEXT, self.closer)
        return Alternatives(
            [
                Option(Kind.TEXT, seq(self._opener, chars(" `"))),
                Option(Kind.ARGUMENT, seq(whole, SPACE, self._structure)),
                Option(Kind.DATA, whole),
            ]
        )

    @cached_property
    def repeated_opener(self) -> Alternatives:
        """Match the opener's last tag at the start of a value. It is data if it is closed, or repeats again."""
        last_tag = seq(maybe(exact("\n")), any_of(tags_in(self._before)[-1:], self._marks))
        closed_twice = seq(last_tag, _SHORT_TEXT, spaced(self.closer, self.closer))
        data = either(closed_twice, seq(last_tag, last_tag))
        return Alternatives([Option(Kind.DATA, data), Option(Kind.SLIP, seq(last_tag, maybe(self._opening_frame)))])

    @cached_property
    def value(self) -> TextUntil:
        """A closer counts only if structure follows. The reader decides about what is not quite a closer."""
        frame = exact(self.closing_frame)
        newline = exact("\n")
        without_closer = either(exact(self.closing_frame + self.line_end or "\n"), newline)
        then_structure = ahead(seq(SPACE, self._structure))
        # A slip that starts with a letter would hold up ordinary words. Its last tag gives it away, but too late.
        slipped_closer = any_of((slip for slip in slips(self.closer_text) if not slip[0].isalpha()), self._marks)
        rest_of_closer = any_of(tags_in(self.closer_text)[1:][-1:], self._marks)
        doubled = seq(frame, self.closer, ahead(seq(SPACE, spaced(self.closer, self._structure))))
        return TextUntil(
            [
                Option(Kind.CLOSER, seq(maybe(frame), self.closer, then_structure)),
                Option(Kind.DOUBLED, doubled),
                Option(Kind.STRAY, seq(maybe(frame), self.closer)),
                Option(Kind.ARGUMENT, seq(maybe(without_closer), ahead(self._opener))),
                Option(Kind.CALL_CLOSER, seq(without_closer, ahead(self._boundary.breaks_line))),
                Option(Kind.CALL_CLOSER, ahead(either(self._boundary.breaks, self._boundary.breaks_raw))),
                Option(Kind.SLIP, seq(frame, slipped_closer, then_structure)),
                Option(Kind.MARKUP, seq(frame, _ANY_CLOSING_TAG, then_structure)),
                Option(Kind.BREAK, seq(rest_of_closer, then_structure)),
                Option(Kind.DATA, self._namesake()),
            ]
        )

    def _namesake(self) -> Phrase:
        """Match any tag that this spelling's closer would close in XML, such as `<parameter>`."""
        if not self.closer_text.startswith("</"):
            return NOTHING
        whole = self.closer_text.replace("/", "", 1)
        with_attributes = seq(exact(self._marks.mark(whole[:-1])), chars(r"\s="), _ATTRIBUTES, exact(">"))
        return either(exact(self._marks.mark(whole)), with_attributes)

    def opener_of(self, key: Phrase) -> Phrase:
        return seq(self._with_key(self._before, key), maybe(self._opening_frame))

    def quoted_opener_of(self, key: Phrase) -> Phrase:
        return self.opener_of(seq(QUOTE, key, QUOTE))

    @cached_property
    def slipped_openers(self) -> list[str]:
        patterns = slips(self._before, keeping="{key}")
        first_tag, *other_tags = tags_in(self._before) or [""]
        if other_tags:  # the tag that opens a call may stand in for the one that opens a key
            patterns += [self._before.replace(first_tag, tag, 1) for tag in tags_in(self._spelling.call)[:1]]
        return patterns

    def framed(self, pattern: str, key: Phrase) -> Phrase:
        """After a slip the frame must be there, since it may be all that ends the key."""
        return seq(self._with_key(pattern, key), exact(pattern[len(pattern.rstrip()) :]))

    def _with_key(self, pattern: str, key: Phrase) -> Phrase:
        labels = {label for _, label in self._spelling.types} | ANY
        label = field("type", one_of(map(exact, sorted(labels, key=lambda label: (-len(label), label)))))
        return loosely(pattern, self._marks, key=key, type=label)
