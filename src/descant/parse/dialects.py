"""The notations in which models write values, and how a string opens and ends in each."""

from functools import cached_property

from descant.core.surrogates import SURROGATES
from descant.parse.boundary import Boundary
from descant.parse.choices import Alternatives, Kind, Option, TextUntil
from descant.parse.marks import ParserMarks
from descant.parse.phrases import SPACE, ahead, chars, either, exact, seq
from descant.parse.raw_strings import cut_quote, raw_string_run
from descant.parse.strings import quoted_run

_QUOTES = ('"""', "'''", '"', "'")
_NO_MARKS = ParserMarks()
_NO_BOUNDARY = Boundary()


class Dialect:
    """The notation that a format uses, and where its strings end. `raw_quote` surrounds a string without escapes."""

    def __init__(
        self, syntax: str, raw_quote: str = "", marks: ParserMarks = _NO_MARKS, boundary: Boundary = _NO_BOUNDARY
    ) -> None:
        self.syntax = syntax
        self._raw_spelling = raw_quote
        self._raw_quote = exact(marks.mark(raw_quote))
        self._boundary = boundary
        self._strings: dict[str, TextUntil] = {}  # by opening quote

    @cached_property
    def string_openers(self) -> Alternatives:
        quotes = [Option(Kind.MATCH, exact(prefix + quote)) for prefix in ("", "r") for quote in _QUOTES]
        if not self._raw_spelling:
            return Alternatives(quotes)
        quote = self._raw_quote
        doubled = seq(
            quote, quote, ahead(seq(SPACE, chars(rf"^\s,:}}\]<{SURROGATES}")))
        )  # no empty string goes on like this
        slipped = Option(Kind.DATA, cut_quote(self._raw_spelling), "markup")
        return Alternatives([Option(Kind.DATA, doubled, "markup"), Option(Kind.DATA, quote), slipped, *quotes])

    @cached_property
    def raw_string(self) -> TextUntil:
        return raw_string_run(self._raw_quote, self._raw_spelling, self._boundary)

    def quoted_string(self, opener: str) -> TextUntil:
        """Return the content of a string that began with `opener`."""
        if opener not in self._strings:
            breaks = self._boundary.breaks
            if opener == '"':
                breaks = either(breaks, self._boundary.breaks_json)
            self._strings[opener] = quoted_run(opener, self.syntax == "python", breaks)
        return self._strings[opener]


JSON = Dialect("json")
PYTHON = Dialect("python")
