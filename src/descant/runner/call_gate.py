"""Lets through only the calls that a request allows, and holds those that must be judged whole.

A call that is held can be taken back, and the model can try again. So under the `retry` checks every call is held,
until one of its strings grows so long that the client should see it arrive.
"""

import re
from typing import NamedTuple

from descant.core import events as ev
from descant.core.conversation import Conversation, ToolChoice
from descant.errors import OutputError
from descant.runner.call_rules import CallRules, Cause, Flaw

LONG_STRING = 200  # characters

_NO_ARGUMENTS = ev.ArgumentsDelta("")
_UP_TO_LAST_QUOTE = re.compile(r'(?:(?:[^"\\]|\\.)*+")*+')


class BadCall(NamedTuple):
    """A call that the client never sees, because the model gets a second try."""

    start: ev.CallStart
    arguments: str
    flaw: Flaw

    @property
    def cause(self) -> Cause:
        return self.flaw.cause


class CallGate:
    """A grammar normally makes all this true. The gate is what makes it true on every engine."""

    def __init__(self, conversation: Conversation, *, may_retry: bool, follows_a_call: bool) -> None:
        self.bad_call: BadCall | None = None
        self.verdicts: dict[int, ev.CallEnd] = {}  # by each call's index: the parser's, or what overruled it
        self._conversation = conversation
        self._rules = CallRules(conversation)
        self._may_retry = may_retry
        self._has_passed_a_call = follows_a_call
        self._start = ev.CallStart(0, "", "")  # of the latest call
        self._held = False
        self._must_be_whole = False
        self._arguments: list[str] = []
        self._string_length = 0
        self._begins_badly = False
        self._brace = ""  # a streamed call's last, which only a call that fits its schema gets

    @staticmethod
    def is_needed(conversation: Conversation) -> bool:
        checked = any(tool.strict or tool.whole or tool.free_form or tool.input_grammar for tool in conversation.tools)
        limited = conversation.tool_choice != ToolChoice() or conversation.answer_schema is not None
        return checked or limited or conversation.whole_calls or conversation.call_checks == "retry"

    @property
    def room_before_check(self) -> int | None:
        """How many more characters an open call can take before its beginning is checked. None if it will not be."""
        if not self._held or self._begins_badly or not self._conversation.streamed or self._must_be_whole:
            return None
        return LONG_STRING - self._string_length

    def extend(self, delta: ev.ArgumentsDelta) -> ev.ArgumentsDelta:
        """Take more arguments, within `room_before_check`. What is passed on may be empty."""
        text = delta.text
        self._arguments.append(text)
        if self._held:
            self._measure_string(text)
            return _NO_ARGUMENTS
        if self._brace or text[-1] == "}":
            return ev.ArgumentsDelta(self._without_last_brace(text))
        return delta

    def __call__(self, events: list[ev.Event]) -> list[ev.Event]:
        passed: list[ev.Event] = []
        for event in events:
            if type(event) is ev.ArgumentsDelta:
                passed += self._add_arguments(event)
            elif type(event) is ev.CallEnd:
                passed += self._end_call(event)
            elif type(event) is ev.CallStart:
                if self._has_passed_a_call and not self._conversation.tool_choice.parallel:
                    return [*passed, ev.Finish("tool_calls")]  # where a grammar would have ended the turn
                passed += self._start_call(event)
            else:
                if type(event) is ev.Finish:
                    self._check_required(event)
                passed.append(event)
            if self.bad_call:
                return [*passed, ev.Finish("stop")]
        return passed

    def _start_call(self, start: ev.CallStart) -> list[ev.Event]:
        self._start = start
        self._must_be_whole = self._conversation.whole_calls or self._rules.needs_whole_call(start.name)
        self._arguments = []
        self._string_length = 0
        self._held = True
        self._begins_badly = False
        self._react(self._rules.of_name(start.name))
        if self._must_be_whole or self._may_retry:
            return []
        return self._stream()

    def _add_arguments(self, delta: ev.ArgumentsDelta) -> list[ev.Event]:
        passed = self.extend(delta)
        room = self.room_before_check
        if room is None or room >= 0:
            return _deltas(passed.text)
        self._begins_badly = not self._rules.begins_well(self._start.name, "".join(self._arguments))
        return [] if self._begins_badly else self._stream()

    def _measure_string(self, text: str) -> None:
        """Count the characters since the last quote. The parser never splits an escape between two deltas."""
        rest = _UP_TO_LAST_QUOTE.sub("", text, count=1) if '"' in text else text
        if rest != text:
            self._string_length = 0
        self._string_length += len(rest)

    def _stream(self) -> list[ev.Event]:
        """Stop holding the call."""
        self._held = False
        self._has_passed_a_call = True
        return [self._start, *_deltas(self._without_last_brace("".join(self._arguments)))]

    def _without_last_brace(self, text: str) -> str:
        text = self._brace + text
        self._brace = ""
        if self._conversation.call_checks == "retry" and text.endswith("}"):
            text = text[:-1]
            self._brace = "}"
        return text

    def _end_call(self, end: ev.CallEnd) -> list[ev.Event]:
        verdict, flaw = self._judge(end)
        self.verdicts[self._start.index] = verdict
        breaks_schema = flaw is not None and end.status != "invalid"
        if flaw and breaks_schema and self._must_be_whole:
            flaw = flaw._replace(is_fatal=True)  # as text it would end the agent's turn without a word
        self._react(flaw)
        if self.bad_call:
            return []
        return self._send_end(verdict, breaks_schema=breaks_schema)

    def _judge(self, end: ev.CallEnd) -> tuple[ev.CallEnd, Flaw | None]:
        """Give the verdict on a call that has ended, and its flaw if it has one."""
        if end.status == "truncated":
            return end, None
        name = self._start.name
        arguments = "".join(self._arguments)
        flaw = self._rules.of_arguments(name, arguments, end.status, held=self._held and self._must_be_whole)
        if flaw is None:
            return end, None
        may_mend = self._held and end.status != "invalid" and not flaw.is_fatal
        if may_mend and (shorter := self._rules.without_empty_options(name, arguments)):
            self._arguments = [shorter]
            return ev.CallEnd("repaired", (*end.repairs, "null")), None
        return ev.CallEnd("invalid"), flaw

    def _send_end(self, end: ev.CallEnd, *, breaks_schema: bool) -> list[ev.Event]:
        if self._must_be_whole and end.status == "truncated":
            return []
        if self._must_be_whole and end.status == "invalid":
            as_text = f"{self._start.name}({''.join(self._arguments)})"
            return [ev.TextStart(), ev.TextDelta(as_text), ev.TextEnd()]

        passed = self._stream() if self._held else []
        brace = self._brace
        self._brace = ""
        if breaks_schema:
            return [*passed, end]  # as with any invalid call, the arguments must not be JSON
        return [*passed, *_deltas(brace), end]

    def _react(self, flaw: Flaw | None) -> None:
        """Take a flawed call back if the model can try again, or else end the request if the flaw calls for that."""
        if flaw is None:
            return
        if self._held and self._may_retry and self._can_be_mended(flaw):
            self.bad_call = BadCall(self._start, "".join(self._arguments), flaw)
        elif flaw.is_fatal:
            raise OutputError(flaw.problem)

    def _can_be_mended(self, flaw: Flaw) -> bool:
        if flaw.must_be_told:
            return not self._has_passed_a_call  # the new prompt has no place for calls that wait for their results
        # A grammar would give a call to an unknown tool another name.
        return flaw.cause == "misspelt_name" or self._rules.may_call(self._start.name)

    def _check_required(self, finish: ev.Finish) -> None:
        is_required = self._conversation.tool_choice.mode == "required"
        if is_required and not self._has_passed_a_call and finish.reason != "length":
            raise OutputError("tool_choice requires a call, but the model ended its turn without a valid one")


def _deltas(arguments: str) -> list[ev.Event]:
    return [ev.ArgumentsDelta(arguments)] if arguments else []
