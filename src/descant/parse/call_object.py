"""A call that is one JSON object, whose members may come in any order."""

import json
from functools import partial

from descant.core.events import Repair
from descant.core.surrogates import SURROGATES, TRUNCATED, without_surrogates
from descant.parse.arguments import ArgumentPhrases, Arguments
from descant.parse.blocks import Blocks
from descant.parse.bracketed import LiteralReader
from descant.parse.choices import Alternatives, Found, Kind, Option
from descant.parse.head_phrases import Head
from descant.parse.loose import QUOTE, spaced
from descant.parse.phrases import SPACE, ahead, chars, exact, field, maybe, one_of, seq
from descant.parse.scanner import DISCARD, Scanner, Sink, Step
from descant.parse.toolset import Name, Toolset

_SHORT_STRING = seq(QUOTE, field("text", chars(rf"^\"'\n{SURROGATES}", 1, 256)), QUOTE)
_KEY = spaced(_SHORT_STRING, exact(":"))
_NEXT_KEY = Alternatives.of(seq(SPACE, chars(",", 0, 1), ahead(seq(SPACE, _KEY))))
_THIS_KEY = Alternatives.of(seq(SPACE, _KEY, SPACE))
_NAME_PART = chars(rf"^\"\n{SURROGATES}", 0, 256)
_QUOTED_PART = seq(_NAME_PART, exact('\\"'))
_QUOTED_PARTS = seq(_QUOTED_PART, maybe(_QUOTED_PART), maybe(_QUOTED_PART), maybe(_QUOTED_PART))
_NAME = Alternatives(
    [
        Option(Kind.MATCH, seq(exact('"'), field("text", seq(_QUOTED_PARTS, _NAME_PART)), exact('"'))),
        Option(Kind.MATCH, seq(exact('"'), field("text", _NAME_PART), exact('"'))),
        Option(Kind.MATCH, _SHORT_STRING),
    ]
)
_CLOSER = Alternatives.of(seq(SPACE, chars(",", 0, 1), chars(r" \t\r\n", 0, 8), exact("}")))


class CallObject:
    """Reads from after the opening brace. The scanner is recording until the object has proved to be a call."""

    def __init__(
        self, scanner: Scanner, out: Blocks, tools: Toolset, phrases: ArgumentPhrases, head: Head, repairs: set[Repair]
    ) -> None:
        self._scanner, self._out, self._tools, self._phrases, self._head = scanner, out, tools, phrases, head
        self._repairs = repairs
        self._name: Name | None = None
        self._arguments: Arguments | None = None
        self._held: list[str] = []  # arguments that came before the name
        self._announced = False
        self.strays: list[str] = []  # members that are neither name, arguments nor markup

    def read(self) -> Step[Arguments | None]:
        """Gives the call's arguments, or None if this is no call."""
        scanner = self._scanner
        while key := (yield from scanner.take(_NEXT_KEY)):
            if self._is_misplaced_argument(key["text"]):
                assert self._name
                yield from (arguments := self._start_arguments()).read_unbracketed(self._tools.schema(self._name.text))
                return arguments
            if not (yield from self._member(key)):
                break
        if not self._announced and not (yield from self._is_complete_without_arguments()):
            return None
        if self._arguments and self._arguments.failure:
            return self._arguments
        closed = yield from scanner.take(_CLOSER)
        if not closed:
            known = one_of(map(exact, self._head.shape.roles))
            scanner.pass_if_cut(seq(SPACE, spaced(exact(","), seq(QUOTE, known, QUOTE), exact(":"))))
        _, char = ("", "") if closed else (yield from scanner.skip_space())
        if not self._arguments and (closed or char == TRUNCATED):
            self._start_arguments().absent(char)
        elif not self._arguments:
            yield from self._start_arguments().read_rest()
        if not closed and char != TRUNCATED:
            self._repairs.add("missing_closer")
        return self._arguments

    def _member(self, key: Found) -> Step[bool]:
        """Read one member, and say whether the object can go on."""
        scanner, role = self._scanner, self._head.shape.roles.get(key["text"])
        if role == "{name}" and not self._name:
            yield from scanner.take(_THIS_KEY)
            return (yield from self._read_name())
        if role == "{arguments}" and not self._arguments:
            yield from scanner.take(_THIS_KEY)
            if self._name and not self._announced:
                self._announce(self._name)
            arguments = self._start_arguments()
            yield from arguments.read(self._tools.schema(self._name.text if self._name else ""))
            return not arguments.failure
        if role is None and not self._announced and not self._head.trusted:
            return False
        scanner.record()
        yield from scanner.take(_THIS_KEY)
        dialect = self._phrases.dialect(self._head.shape.spelling)
        outcome = yield from LiteralReader(scanner, dialect, DISCARD, set()).value()
        text = scanner.unmark(scanner.recorded()).strip()
        if role in (None, "{name}", "{arguments}"):
            self.strays.append(text)
            self._repairs.add("misplaced_member")
        return outcome.whole

    def _read_name(self) -> Step[bool]:
        written = yield from self._short_string()
        if not written:
            return False
        name = self._tools.resolve(written)
        if not name.declared and not self._head.trusted:
            return False
        self._name = name
        # Without a wrapper, `{"name": ...}` is an answer until it also has arguments.
        if self._head.trusted or self._arguments:
            self._announce(name)
        return True

    def _short_string(self) -> Step[str]:
        found = yield from self._scanner.take(_NAME)
        if not found:
            return ""
        try:
            return without_surrogates(json.loads(f'"{found["text"]}"'))
        except ValueError:
            return found["text"]

    def _is_complete_without_arguments(self) -> Step[bool]:
        """An object that only names a tool with no parameters can mean nothing but a call."""
        name = self._name
        if name and not self._tools.schema(name.text).has_members() and (yield from self._scanner.peek(_CLOSER)):
            self._announce(name)
        return self._announced

    def _announce(self, name: Name) -> None:
        self._scanner.recorded()
        self._announced = True
        self._out.start_call(name.text)
        self._out.arguments("".join(self._held))
        if name.mended:
            self._repairs.add("name")

    def _start_arguments(self) -> Arguments:
        sink = (
            self._out.arguments_sink
            if self._announced
            else Sink(self._held.append, backwards=partial(reversed, self._held))
        )
        self._arguments = Arguments(self._scanner, self._phrases, self._head.shape.spelling, sink, self._repairs)
        return self._arguments

    def _is_misplaced_argument(self, key: str) -> bool:
        if not self._name or not self._announced or self._arguments or key in self._head.shape.roles:
            return False
        return self._tools.schema(self._name.text).declares(key)
