"""A series of calls, from the head of the first to the last closer."""

from collections.abc import Callable

from msgspec.structs import replace

from descant.core.events import Repair
from descant.parse.arguments import Arguments
from descant.parse.blocks import Blocks
from descant.parse.call_object import CallObject
from descant.parse.call_phrases import CallPhrases
from descant.parse.choices import Found, Kind
from descant.parse.head_phrases import Head
from descant.parse.scanner import Scanner, Step
from descant.parse.toolset import Name, Toolset


class CallReader:
    def __init__(self, scanner: Scanner, out: Blocks, tools: Toolset, phrases: CallPhrases) -> None:
        self._scanner, self._out, self._tools, self._phrases = scanner, out, tools, phrases
        self._in_wrapper = False
        self._closed = False
        self.count = 0  # how many calls have been read, trials included
        self.faults = 0  # how many of them were not written as the format says

    def read(self, found: Found, release: Callable[[str], None]) -> Step[bool]:
        """Read from a head that has just been found. What proves to be no call goes to `release`, as it was written.

        Gives whether the last thing read was a call.
        """
        head: Head = found.detail
        self._in_wrapper = head.wrapped and head.shape.has_wrapper
        while True:
            self._out.note_place(self._scanner, continues=head.continues)
            self._closed = False
            failed = self.faults
            if not (yield from self._call(found, head, release)):
                return False
            following = yield from self._next_head()
            if not following:
                return True
            found, head = following, following.detail
            if self._in_wrapper:
                # After a bad call, what looks like the next may be a piece of its arguments.
                head = head._replace(
                    wrapped=True, trusted=head.trusted or self.faults == failed or head.shape.is_marked
                )

    def resume(self, release: Callable[[str], None]) -> Step[bool]:
        """Read on in a series whose earlier calls are in the prompt."""
        found = yield from self._next_head()
        if not found:
            return True
        head = found.detail._replace(wrapped=True, trusted=True)
        return (yield from self.read(replace(found, detail=head), release))

    def _call(self, found: Found, head: Head, release: Callable[[str], None]) -> Step[bool]:
        scanner, out = self._scanner, self._out
        repairs: set[Repair] = set() if head.wrapped else {"missing_wrapper"}
        if head.slipped:
            repairs.add("markup")
        strays: list[str] = []
        if head.shape.roles:
            scanner.record()
            scanner.consume(found)
            reader = CallObject(scanner, out, self._tools, self._phrases.arguments, head, repairs)
            if not (arguments := (yield from reader.read())):
                release(scanner.unmark(scanner.recorded()))
                return False
            strays = reader.strays
        else:
            name = self._name(found, head)
            if not name.declared and (head.slipped or not head.trusted):
                release(scanner.spell(found))
                return False
            scanner.consume(found)
            if head.runs_on:
                scanner.position -= len(found["name"]) - len(name.text)
            if name.mended:
                repairs.add("name")
            out.start_call(name.text)
            repeated = yield from scanner.peek(self._phrases.repeated_opener(head.shape))
            if repeated and repeated["name"] in ("", found["name"]):
                scanner.consume(repeated)
                repairs.add("markup")
            arguments = Arguments(scanner, self._phrases.arguments, head.shape.spelling, out.arguments_sink, repairs)
            yield from arguments.read(self._tools.schema(name.text))
        if not (yield from self._close(head)) and not arguments.failure:
            repairs.add("missing_closer")
        self.count += 1
        self.faults += arguments.status != "ok"
        out.end_call(arguments.status, repairs)
        out.text(", ".join(strays))
        return True

    def _name(self, found: Found, head: Head) -> Name:
        if head.runs_on:
            return self._tools.at_start_of(found["name"], self._phrases.tag_words)
        if self._phrases.numbers_calls:
            return self._tools.in_call_id(found["name"])
        return self._tools.resolve(found["name"])

    def _close(self, head: Head) -> Step[bool]:
        """Pass the closers that belong to this call. Gives false if the model left one out."""
        shape = head.shape
        needed = [Kind.CALL_CLOSER] if shape.closer.strip() else []
        if shape.closes_each and head.wrapped:
            needed.append(Kind.WRAPPER_CLOSER)
        while needed and (found := (yield from self._scanner.take(self._phrases.closing))):
            # What closes the wrapper in this spelling may close the call in another.
            stands_in = found.kind is Kind.CALL_CLOSER and not shape.closer.strip()
            if found.kind is Kind.WRAPPER_CLOSER or stands_in:
                self._closed = True
                return needed == [Kind.WRAPPER_CLOSER]
            if found.kind is needed[0]:
                needed.pop(0)
        return not needed or self._scanner.pass_if_cut(self._phrases.closing.phrase)

    def _next_head(self) -> Step[Found | None]:
        """Pass closers, up to the head of another call in the same wrapper if there is one."""
        scanner, phrases = self._scanner, self._phrases
        while found := (yield from scanner.peek(phrases.after_wrapper if self._closed else phrases.after_call)):
            if found.kind is Kind.CALL:
                return found
            scanner.consume(found)
            self._closed |= found.kind is Kind.WRAPPER_CLOSER
        scanner.pass_if_cut((phrases.after_wrapper if self._closed else phrases.closing).phrase)
        return None
