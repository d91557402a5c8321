"""Regular expressions that can answer "not yet".

A phrase is matched only once the text at hand is no longer a proper prefix of any match. Its answer then cannot depend
on what comes next, which is why batching changes nothing. Every phrase has a bounded length, so waiting costs a
bounded amount for each token.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import Any, NamedTuple

from descant.parse.marks import CUT, STOP

_NEVER = "(?!)"


class Phrase(NamedTuple):
    """Three regexes for one phrase, and how it can begin."""

    whole: str  # with a group for each of `fields`
    passed: str  # without groups, and consuming what `whole` only looks ahead at
    unfinished: str  # its proper prefixes, the empty one included
    first: frozenset[str]  # the pieces of a character class that holds every first character
    may_be_empty: bool = False
    fields: tuple[str, ...] = ()
    optional: "Phrase | None" = None  # what `maybe` was given


EMPTY = Phrase("", "", _NEVER, frozenset(), may_be_empty=True)
NOTHING = Phrase(_NEVER, _NEVER, _NEVER, frozenset())


def exact(text: str) -> Phrase:
    if not text:
        return EMPTY
    unfinished = ""
    for char in reversed(text[:-1]):
        unfinished = f"(?:{re.escape(char)}{unfinished})?"
    whole = re.escape(text)
    return Phrase(whole, whole, unfinished, frozenset({re.escape(text[0])}))


def chars(members: str, least: int = 1, most: int = 1, *, lazy: bool = False) -> Phrase:
    """A run of a character class, given without its brackets."""
    first = r"\s\S" if members.startswith("^") else members
    whole = f"[{members}]" + ("" if least == most == 1 else f"{{{least},{most}}}" + "?" * lazy)
    unfinished = f"[{members}]{{0,{most - 1}}}" if most > 1 else ""
    return Phrase(whole, whole, unfinished, frozenset({first}), may_be_empty=least == 0)


def seq(*parts: Phrase) -> Phrase:
    if NOTHING in parts:
        return NOTHING
    rest = EMPTY
    for part in reversed(parts):
        if rest is EMPTY or part is EMPTY:
            rest = part if rest is EMPTY else rest
            continue
        rest = Phrase(
            part.whole + rest.whole,
            part.passed + rest.passed,
            f"(?:{part.passed}{rest.unfinished}|{part.unfinished})",
            part.first | rest.first if part.may_be_empty else part.first,
            part.may_be_empty and rest.may_be_empty,
            part.fields + rest.fields,
        )
    return rest


def one_of(options: Iterable[Phrase]) -> Phrase:
    """The first option that matches."""
    distinct = [option for option in dict.fromkeys(options) if option is not NOTHING]
    if len(distinct) < 2:
        return distinct[0] if distinct else NOTHING
    return Phrase(
        _alternatives(option.whole for option in distinct),
        _alternatives(option.passed for option in distinct),
        _alternatives(dict.fromkeys(option.unfinished for option in distinct if option is not EMPTY)),
        frozenset().union(*(option.first for option in distinct)),
        any(option.may_be_empty for option in distinct),
        tuple(name for option in distinct for name in option.fields),
    )


def either(*options: Phrase) -> Phrase:
    return one_of(options)


def maybe(phrase: Phrase) -> Phrase:
    return EMPTY if phrase in (EMPTY, NOTHING) else either(phrase, EMPTY)._replace(optional=phrase)


def field(name: str, phrase: Phrase) -> Phrase:
    return phrase._replace(whole=f"({phrase.whole})", fields=(name, *phrase.fields))


def ahead(phrase: Phrase) -> Phrase:
    """A phrase that must follow but is not consumed. It has to be the last of its sequence."""
    return phrase if phrase is NOTHING else phrase._replace(whole=f"(?={phrase.whole})", optional=None)


def _alternatives(regexes: Iterable[str]) -> str:
    return "(?:" + "|".join(regexes) + ")"


END = chars(STOP + CUT)
SPACE = chars(r" \t\r\n", 0, 64)


class Kind(Enum):
    """What a phrase means to the reader that looks for it."""

    END = auto()
    MATCH = auto()
    MARKUP = auto()
    REASONING = auto()
    TEXT = auto()
    CALL = auto()
    CLOSER = auto()
    CALL_CLOSER = auto()
    WRAPPER_CLOSER = auto()
    FENCE = auto()
    ARGUMENT = auto()
    ESCAPE = auto()
    DATA = auto()
    BREAK = auto()


class Option(NamedTuple):
    kind: Kind
    phrase: Phrase
    detail: Any = None


class Found:
    """An option that matched."""

    __slots__ = ("_fields", "_match", "detail", "end", "kind")

    def __init__(self, kind: Kind, detail: Any, fields: dict[str, int], match: re.Match[str]) -> None:
        self.kind, self.detail, self._fields, self._match, self.end = kind, detail, fields, match, match.end()

    @property
    def text(self) -> str:
        return self._match[0]

    def __getitem__(self, name: str) -> str:
        return self._match[self._fields[name]] or "" if name in self._fields else ""


class Choice:
    """Options, compiled to be tried in order at one position."""

    def __init__(self, options: Iterable[Option]) -> None:
        distinct: dict[Phrase, Option] = {}
        for option in options:
            if option.phrase is not NOTHING:
                distinct.setdefault(option.phrase, option)
        self.phrase = one_of(distinct)
        self._by_last_group: dict[int | None, tuple[Kind, Any, dict[str, int]]] = {}
        group = 0
        for kind, phrase, detail in distinct.values():
            fields = {name: group + i for i, name in enumerate(phrase.fields, 1)}
            group += len(phrase.fields) + 1
            self._by_last_group[group] = kind, detail, fields
        self._match = re.compile("|".join(f"{phrase.whole}()" for phrase in distinct) or _NEVER).match
        self.undecided = re.compile(f"{self.phrase.unfinished}|").fullmatch

    @classmethod
    def of(cls, phrase: Phrase) -> "Choice":
        return cls([Option(Kind.MATCH, phrase)])

    def match(self, text: str, position: int) -> Found | None:
        match = self._match(text, position)
        return Found(*self._by_last_group[match.lastindex], match) if match else None


class Run(Choice):
    """Content that goes on until one of the options, or the end of the output.

    `unit` is a regex for content that begins like an option but is passed whole, such as a valid escape.
    """

    def __init__(self, options: Iterable[Option], unit: str = _NEVER) -> None:
        super().__init__([*options, Option(Kind.END, END)])
        phrase = self.phrase
        first = "".join(sorted(phrase.first))
        harmless = rf"(?!{phrase.unfinished}\Z|{phrase.passed})[{first}]"
        content = re.compile(f"[^{first}]*(?:(?:{unit}|{harmless})[^{first}]*)*")
        self._content: Any = content.match  # never None: it matches the empty string

    def scan(self, text: str, start: int) -> tuple[int, Found | None]:
        """Where the content ends for now, and the option that ends it for good if that is certain."""
        end = self._content(text, start).end()
        return end, None if end == len(text) or self.undecided(text, end) else self.match(text, end)
