"""One turn of the model: an engine's batches in, events out, and at the end an outcome. It does no I/O.

    batch ─▶ parser ─▶ stop strings ─▶ call gate ─▶ repeated calls ─▶ log probabilities ─▶ events

A request pays only for the stages that it needs. A stage ends the turn by passing on a Finish, or by raising
OutputError if the model has broken a guarantee. Neither leaves the turn: both become its outcome.

Most batches take a shorter way, which plain.py describes.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal, TypeAlias

from descant.config import Policy
from descant.core import events as ev
from descant.core.conversation import Conversation
from descant.core.reply import Reply, collect
from descant.core.tokens import TokenTable
from descant.engines import Batch
from descant.errors import OutputError
from descant.formats import Format
from descant.grammar import Validator
from descant.parse import Parser
from descant.parse.blocks import Opening
from descant.parse.parser import join_deltas
from descant.prompt.rendered import PackedPrompt
from descant.runner.call_gate import BadCall, CallGate
from descant.runner.logprobs import TextLogprobs
from descant.runner.loops import RepeatedCalls, ends_in_a_loop
from descant.runner.outcome import Outcome, Span
from descant.runner.plain import PlainReader
from descant.runner.second_try import MOST_TRIES
from descant.runner.stop_strings import StopStrings
from descant.runner.tally import Step, Tally
from descant.runner.token_ids import TokenReport
from descant.runner.waiting import CheckCost, has_slow_patterns

# These count tokens.
LONG_TURN = 2000
_LONG_BATCH = 256
_LONGEST_RUN = 64
_REASONING = (ev.ReasoningStart, ev.ReasoningDelta, ev.ReasoningEnd)

_Stage: TypeAlias = Callable[[list[ev.Event]], list[ev.Event]]


class Turn:
    """`conversation.sampling.max_tokens` must be set. `earlier` are the turns that ended in a bad call."""

    def __init__(
        self,
        conversation: Conversation,
        prompt: PackedPrompt,
        format: Format,
        tokens: TokenTable,
        policy: Policy,
        *,
        earlier: Sequence[Outcome] = (),
        keep_steps: bool = False,
    ) -> None:
        self.conversation = conversation
        self.earlier = earlier
        self._earlier_reasoning = sum(outcome.usage.reasoning_tokens for outcome in earlier)
        self.output_ids: list[int] = []
        self.parsed: list[ev.Event] = []  # the parser's events, before any stage
        self.outcome: Outcome | None = None
        self.interrupted = False  # the engine must stop: the turn is over, or its reasoning must be closed
        self.closings = 0  # how often Descant has closed reasoning

        self._parser = Parser(format, conversation.tools, start=prompt.start, tokens=tokens)
        self._stop_ids = tokens.stop_ids
        self._tally = Tally(len(prompt.token_ids), keep_steps=keep_steps)
        self._max_held = policy.max_held_tokens
        self._closing_reasoning = False
        self._logprobs = TextLogprobs()
        self._token_report = None
        if conversation.return_token_ids:
            self._token_report = TokenReport(tokens, with_logprobs=conversation.sampling.logprobs is not None)
        self._loop_limit = policy.loop_limit
        self._reasoning_loops = 0
        may_retry = conversation.call_checks == "retry" and len(earlier) + 1 < MOST_TRIES
        follows_a_call = any(outcome.reply.tool_calls for outcome in earlier)
        self._gate = CallGate(conversation, may_retry=may_retry, follows_a_call=follows_a_call)
        self._repeated_calls = RepeatedCalls(policy.loop_limit or 0)
        self._stages = self._choose_stages()
        self._passed: list[ev.Event] = [] if self._stages else self.parsed
        gate = self._gate if self._gate in self._stages else None
        self.plain = PlainReader(
            self._parser, gate, self._tally, ids=self.output_ids, parsed=self.parsed, passed=self._passed
        )
        # These can end a turn, or speak of single tokens. Read one by one, a batch's size cannot change the outcome.
        self._token_by_token = (
            bool(conversation.stop)
            or policy.loop_limit is not None
            or not conversation.tool_choice.parallel
            or conversation.thinking_budget is not None
            or conversation.sampling.logprobs is not None
        )
        self._may_retry = may_retry
        self._may_stop_answer = bool(conversation.stop) and conversation.answer_schema is not None
        self._check_cost = CheckCost(conversation, tokens)
        self._has_slow_patterns = has_slow_patterns(conversation)

    @property
    def steps(self) -> list[Step] | None:
        return self._tally.steps

    @property
    def tokens_left(self) -> int:
        return (self.conversation.sampling.max_tokens or 0) - self.usage.output_tokens

    @property
    def usage(self) -> ev.Usage:
        tally = self._tally
        output_tokens = len(self.output_ids) + tally.miscounted
        reasoning_tokens = min(self._parser.reasoning_tokens, output_tokens)
        return ev.Usage(tally.prompt_tokens, tally.cached_tokens, output_tokens, reasoning_tokens)

    @property
    def loops(self) -> int:
        """How many loops were ended."""
        return self._reasoning_loops + self._repeated_calls.has_ended_a_loop

    @cached_property
    def call_ends(self) -> list[ev.CallEnd]:
        """How each call ended, those that were not passed on included. Read it once the engine has stopped."""
        ends = [event for event in self.parsed if type(event) is ev.CallEnd]
        return [self._gate.verdicts.get(index, end) for index, end in enumerate(ends)]

    def opening_of(self, bad_call: BadCall) -> Opening:
        return self._parser.opening_of(bad_call.start)

    def may_take_long(self, batch: Batch) -> bool:
        """Whether `feed` may work long or wait for a helper process, and so must not be called on the event loop."""
        length = len(self.output_ids) + len(batch.ids)
        ends_a_long_turn = batch.ending is not None and length > LONG_TURN
        if len(batch.ids) > _LONG_BATCH or ends_a_long_turn:
            return True
        holds_much = length - self.plain.released > LONG_TURN  # which the parser may read again at its end
        deciding_is_slow = holds_much or self._has_slow_patterns or not self._checks_quickly(batch.ids, length)
        return deciding_is_slow and self._may_decide(batch)

    def write(self, ids: list[int]) -> list[ev.Event]:
        """Write ids as if the model had, ahead of each request to the engine. They count towards the token limit."""
        ids = ids[: max(self.tokens_left, 0)]
        self._tally.note_written(ids, len(self.output_ids))
        if self.interrupted:
            self.closings += 1
            self.interrupted = False
            self._closing_reasoning = True
        self.plain.forbid()
        try:
            events = self._read(ids) if ids else []
            if self.outcome is None and self.tokens_left <= 0:
                events += self._end("length")
        except OutputError as fault:
            return self._fail(fault)
        if self._token_report:
            return self._token_report.written(ids) + events
        return events

    def feed(self, batch: Batch) -> list[ev.Event]:
        """Read what the model has sampled."""
        ending = batch.ending
        if ending is None and (delta := self.plain.read(batch)) is not None:
            return [delta] if delta.text else []
        self._tally.note(batch)
        read_before = len(self.output_ids)
        try:
            if self._token_by_token:
                events = self._read_each(batch)
            elif self._may_retry and len(batch.ids) > 1:
                events = self._read_in_runs(batch.ids)
            else:
                events = self._read(batch.ids)
            if ending and not self.interrupted:
                self._tally.recount(ending.output_tokens, len(self.output_ids))
                events += self._end(ending.reason)
        except OutputError as fault:
            return self._fail(fault)
        self._foresee_plain_batches()
        if self._token_report:
            return self._token_report.sampled(batch, len(self.output_ids) - read_before) + events
        return events

    def _may_decide(self, batch: Batch) -> bool:
        """Whether a batch may wake the parser's readers, or lead to a check."""
        ids = batch.ids
        if batch.ending or self._may_stop_answer or self._parser.count_plain(ids) < len(ids):
            return True
        room = self._gate.room_before_check
        return room is not None and self._check_cost.length_of(ids) > room

    def _checks_quickly(self, ids: list[int], length: int) -> bool:
        return length <= self._check_cost.surely_quick or self._check_cost.is_quick(self.output_ids, ids)

    def _foresee_plain_batches(self) -> None:
        conversation = self.conversation
        if self._parser.in_reasoning:
            is_watched = conversation.thinking_budget is not None or not conversation.include_reasoning
        else:
            is_watched = bool(conversation.stop)
        speaks_of_tokens = conversation.return_token_ids or conversation.sampling.logprobs is not None
        if is_watched or speaks_of_tokens or self._loop_limit is not None:
            self.plain.forbid()
        else:
            self.plain.allow(self._max_held)

    def _choose_stages(self) -> list[_Stage]:
        conversation = self.conversation
        stages: list[_Stage] = []
        if conversation.stop:
            stages.append(StopStrings(conversation.stop))
        if CallGate.is_needed(conversation):
            stages.append(self._gate)
        if self._loop_limit is not None:
            stages.append(self._repeated_calls)
        if conversation.sampling.logprobs is not None and not conversation.return_token_ids:
            stages.append(self._logprobs)
        return stages

    def _read_each(self, batch: Batch) -> list[ev.Event]:
        events: list[ev.Event] = []
        for place, token in enumerate(batch.ids):
            goes_on = token not in self._stop_ids
            if goes_on:
                self._logprobs.waiting += batch.logprobs[place : place + 1]
            events += self._read((token,))
            if self.interrupted or (goes_on and self._must_close_reasoning()):
                self.interrupted = True
                break
        if len(events) > 1:
            return join_deltas(events)
        return events

    def _read_in_runs(self, ids: list[int]) -> list[ev.Event]:
        """Read alone each token that may show a call to be bad, so that a try ends alike at any batching."""
        events: list[ev.Event] = []
        start = 0
        while start < len(ids) and not self.interrupted:
            length, delta = self._parser.feed_plain(ids[start : start + _LONGEST_RUN])
            if length:
                self.output_ids += ids[start : start + length]
                events += self._pass(delta)
            else:
                events += self._read(ids[start : start + 1])
            start += length or 1
        if len(events) > 1:
            return join_deltas(events)
        return events

    def _must_close_reasoning(self) -> bool:
        if not self._parser.in_reasoning:
            self._closing_reasoning = False
            return False
        if self._closing_reasoning:
            return False  # the parser may need more tokens to be sure of a closer, even of one that Descant wrote
        spent = self._parser.reasoning_tokens
        if self._loop_limit is not None and ends_in_a_loop(self.output_ids, spent, self._loop_limit):
            self._reasoning_loops += 1
            return True
        budget = self.conversation.thinking_budget
        return budget is not None and self._earlier_reasoning + spent >= budget

    def _read(self, ids: Sequence[int]) -> list[ev.Event]:
        self.output_ids += ids
        return self._pass(self._parser.feed_tokens(ids))

    def _end(self, reason: Literal["stop", "length"]) -> list[ev.Event]:
        return self._pass(self._parser.finish(reason))

    def _pass(self, events: list[ev.Event]) -> list[ev.Event]:
        """Take the parser's events through the stages."""
        self.parsed += events
        if self._stages:
            for stage in self._stages:
                events = stage(events)
            self._passed += events
        if not events:
            if len(self.output_ids) - self.plain.released > self._max_held:
                raise OutputError(f"the model wrote over {self._max_held} tokens that had to be held back")
            return events
        self.plain.released = len(self.output_ids)
        last = events[-1]
        if type(last) is ev.Finish:
            self._finish(last)
            events.pop()
        if self.conversation.include_reasoning:
            return events
        return [event for event in events if not isinstance(event, _REASONING)]

    def _finish(self, finish: ev.Finish) -> None:
        """The stages may have dropped calls or ended the turn early, so the reason follows from what was passed on."""
        reply = collect(self._passed)
        bad_call = self._gate.bad_call
        reason: ev.FinishReason = "stop"
        if finish.reason == "length":
            reason = "length"
        elif reply.tool_calls:
            reason = "tool_calls"
        elif not bad_call:
            self._check_answer(reply)
        spans = self._spans()
        exact = self._tally.exact
        self.outcome = Outcome(reply, self.usage, spans, exact, reason, finish.stop_string, bad_call=bad_call)
        self.interrupted = True

    def _check_answer(self, reply: Reply) -> None:
        schema = self.conversation.answer_schema
        if schema is None:
            return
        problem = Validator(schema, "response_format").problem(reply.content)
        if problem:
            raise OutputError(f"the model's answer breaks the requested schema: {problem}")

    def _fail(self, fault: OutputError) -> list[ev.Event]:
        """End the turn on a fault. Nothing more of its batch is passed on."""
        self.outcome = Outcome(collect(self._passed), self.usage, self._spans(), self._tally.exact, fault=fault)
        self.interrupted = True
        return []

    def _spans(self) -> list[Span]:
        ids = self.output_ids
        next_starts = [written.start for written in self._tally.written[1:]]
        spans = []
        for written, end in zip(self._tally.written, [*next_starts, len(ids)], strict=True):
            spans.append(Span("written", ids[written.start : written.stop]))
            spans.append(Span("sampled", ids[written.stop : end]))
        return [span for span in spans if span.ids]
