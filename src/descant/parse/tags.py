"""Arguments written as one tag each, with unescaped values.

Nothing tells a tag in a value from markup but what stands around it, and the keys that the tool declares. Where one
slip explains the output in one way, it is mended. Where it leaves two readings, the call is invalid.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import accumulate
from json.encoder import encode_basestring

from descant.core.events import Repair
from descant.core.schema import ANY, STRING, Schema
from descant.parse.bracketed import BROKEN, SPOILER, Outcome, UnquotedValue
from descant.parse.choices import Found, Kind, TextUntil
from descant.parse.raw_values import read_raw_value
from descant.parse.scanner import Scanner, Sink, Step
from descant.parse.slips import is_misspelling
from descant.parse.tag_phrases import Tag, TagPhrases

_WORD = re.compile(r"[\w.-]+")
# Beyond these, compiling a tool's own phrases would take too much time and memory.
_MOST_KEYS = 64
_MOST_KEY_CHARACTERS = 1600
_LONGEST_KEY = 400  # a phrase nests a group for each character, and `re` cannot compile many more


class TagReader:
    """arguments := (opener value closer)*"""

    def __init__(self, scanner: Scanner, phrases: TagPhrases, schema: Schema, sink: Sink, repairs: set[Repair]) -> None:
        self._scanner = scanner
        self._phrases = phrases
        self._schema = schema
        self._sink = sink
        self._repairs = repairs
        self._seen: set[str] = set()
        self._quoted_openers = 0  # in the value that is being read, and not yet closed there
        self._may_hide_an_argument = False

    def read(self) -> Step[Outcome]:
        self._sink.write("{")
        while opener := (yield from self._next_opener()):
            self._scanner.consume(opener)
            if self._seen:
                self._sink.write(", ")
            self._sink.write(f"{encode_basestring(opener['key'])}: ")
            self._seen.add(opener["key"])
            if not (yield from self._value(opener)):
                return BROKEN
        if self._may_hide_an_argument and not self._seen.issuperset(self._declared):
            self._sink.write(SPOILER)
            return BROKEN
        return Outcome(False, "}")

    def _next_opener(self) -> Step[Found | None]:
        scanner = self._scanner
        while True:
            yield from scanner.skip_space()
            found = yield from scanner.peek(self._phrases.between)
            if found is None:
                return (yield from self._declared_opener(slipped=True))
            if found.kind is Kind.CALL_CLOSER:
                return None
            if found.kind is Kind.CLOSER:
                scanner.consume(found)
            elif self._schema.declares(found["key"]):
                return found
            else:
                declared = yield from self._declared_opener(slipped=False)
                if declared is None and any(key.startswith(found["key"]) for key in self._unsought_odd_keys):
                    self._may_hide_an_argument = True
                return declared or found

    @cached_property
    def _declared(self) -> list[str]:
        """All the tool's keys, shortest first."""
        return sorted(self._schema.keys(), key=len)

    @cached_property
    def _keys(self) -> tuple[str, ...]:
        """The keys that are looked for, shortest first. Odd ones, which the usual opener may misread, are preferred."""
        candidates = [key for key in self._declared if len(key) <= _LONGEST_KEY]
        candidates.sort(key=lambda key: (bool(_WORD.fullmatch(key)), -len(key)))
        chosen = set(candidates[: _count_within_limits(candidates)])
        return tuple(key for key in self._declared if key in chosen)

    @cached_property
    def _unsought_odd_keys(self) -> list[str]:
        sought = set(self._keys)
        return [key for key in self._declared if key not in sought and not _WORD.fullmatch(key)]

    def _declared_opener(self, *, slipped: bool) -> Step[Found | None]:
        """Look for the opener of a declared key that is still to come, if it can only be that of one key."""
        keys = self._keys
        if not keys:
            return None
        longest = yield from self._scanner.peek(self._phrases.openers_of(keys[::-1], slipped=slipped))
        if longest is None or longest.kind is Kind.ARGUMENT:
            return longest
        if longest["key"] in self._seen:
            return None
        name = longest["key"]
        rivals = tuple(key for key in self._declared if key in name and key not in self._seen)
        if _count_within_limits(rivals) < len(rivals):
            return None
        if len(rivals) > 1:
            shortest = yield from self._scanner.peek(self._phrases.openers_of(rivals, slipped=slipped))
            if shortest and shortest["key"] != name:
                return None
        return longest

    def _value(self, opener: Found) -> Step[bool]:
        scanner = self._scanner
        tag: Tag = opener.detail
        self._quoted_openers = 0
        if opener.kind is Kind.SLIP:
            self._repairs.add("markup")
        repeated = yield from scanner.peek(tag.repeated_opener)
        if repeated and repeated.kind is Kind.SLIP and repeated["key"] in ("", opener["key"]):
            scanner.consume(repeated)
            self._repairs.add("markup")

        run = tag.value
        if tag.escaped_value and (yield from scanner.take(tag.escape_opener)):
            run = tag.escaped_value
            types = STRING
        elif opener["type"] == tag.string_label:
            types = STRING
        elif opener["type"]:
            types = ANY - STRING
        else:
            types = self._schema.member(opener["key"]).types()
        gather = partial(UnquotedValue, dialect=tag.dialect, repairs=self._repairs)
        return (yield from read_raw_value(scanner, run, types, gather, self._sink, partial(self._copy, opener, run)))

    def _copy(self, opener: Found, run: TextUntil, sink: Sink) -> Step[bool]:
        """Copy a value's text, and say whether it was closed."""
        scanner = self._scanner
        holds_a_closer = False
        while True:
            found = yield from scanner.copy(run, sink)
            if found.kind in (Kind.END, Kind.BREAK):
                return False
            text = scanner.spell(found)
            if found.kind is Kind.CLOSER:
                return True
            if (yield from self._ends_value(found, text, opener.detail)):
                break
            if found.kind is Kind.ARGUMENT and (quoted := (yield from scanner.peek(opener.detail.opener))):
                text += scanner.spell(quoted)
            sink.write(text)
            holds_a_closer |= found.kind is Kind.STRAY

        if found.kind in (Kind.DOUBLED, Kind.STRAY):
            return True
        self._repairs.add("markup" if found.kind in (Kind.SLIP, Kind.MARKUP) else "missing_closer")
        # With a second slip nothing shows that this is a value, and an earlier closer may have been the real one.
        return opener.kind is not Kind.SLIP and not holds_a_closer

    def _ends_value(self, found: Found, text: str, tag: Tag) -> Step[bool]:
        """Decide about something that is not a closer with structure after it."""
        if found.kind is Kind.ARGUMENT:
            self._quoted_openers += 1
            return (yield from self._starts_an_argument(found, tag))
        if found.kind is Kind.DATA:
            self._quoted_openers += not text.endswith("/>")
            return False
        if found.kind is Kind.MARKUP:
            return is_misspelling(text.strip(), tag.closer_text) and (yield from self._call_goes_on())
        if found.kind not in (Kind.DOUBLED, Kind.STRAY):
            return True
        if found.kind is Kind.STRAY and (yield from self._declared_opener(slipped=True)):
            return True
        if self._quoted_openers:
            self._quoted_openers -= 1
            return False
        if found.kind is Kind.DOUBLED:
            return True
        self._may_hide_an_argument |= yield from self._stands_as_markup(text, tag)
        return False

    def _starts_an_argument(self, opener: Found, tag: Tag) -> Step[bool]:
        """Say whether an opener in a value shows that the value has lost its closer."""
        if opener["key"] in self._seen or not self._schema.declares(opener["key"]):
            return False
        starts_a_line = bool(opener.text)
        if tag.closing_frame and not starts_a_line:
            return False
        following = yield from self._scanner.peek(tag.after_opener)
        if following is None or following.kind is Kind.ARGUMENT:
            return True
        return starts_a_line and following.kind is Kind.TEXT

    def _call_goes_on(self) -> Step[bool]:
        """Say whether the end of the call or a declared argument comes next."""
        if (yield from self._scanner.peek(self._phrases.end)):
            return True
        return (yield from self._declared_opener(slipped=False)) is not None

    def _stands_as_markup(self, closer: str, tag: Tag) -> Step[bool]:
        """Say whether a closer in a value is laid out as it would be before an argument that has lost its opener."""
        if not tag.is_one_tag or not closer.startswith(tag.closing_frame):
            return False
        following = yield from self._scanner.next_char()
        if tag.line_end:
            return following == tag.line_end[0]
        return following.isalnum() or following in "-[{"


def _count_within_limits(keys: Sequence[str]) -> int:
    """How many of the first keys can be looked for together."""
    totals = list(accumulate(map(len, keys[:_MOST_KEYS])))
    return bisect_right(totals, _MOST_KEY_CHARACTERS)
