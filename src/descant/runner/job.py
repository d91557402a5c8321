"""The state of a request while it runs. It does no I/O, so a trace is replayed through the same code.

    Job ─ has one for each choice ─▶ ReplyInProgress ─ has one or more ─▶ Generation ─ has one ─▶ Turn

A client sees one reply however many generations it takes. So the reply, and not the turn, numbers the calls, sums the
usage and makes the finish.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from descant.core.events import CallEnd, CallStart, Event, Finish, Usage
from descant.prompt.history.keys import Trail
from descant.prompt.rendered import PackedPrompt
from descant.runner.call_rules import Cause
from descant.runner.steering import Steer
from descant.runner.turn import Turn


@dataclass(frozen=True)
class Generation:
    """One prompt, and the turn that the model writes after it."""

    prompt: PackedPrompt
    steer: Steer  # for the turn's first request to the engine
    turn: Turn
    trail: Trail | None = None  # by which the turn will be remembered; choices share it


class ReplyInProgress:
    def __init__(self, first: Generation) -> None:
        self.generations = [first]
        self.finish: Finish | None = None
        self._calls = 0

    @property
    def usage(self) -> Usage:
        """The sum over all generations, but for the prompts of second tries.

        Agents take the count of prompt tokens for the size of their context, and would shorten it if that doubled.
        """
        counts = []
        for generation in self.generations:
            usage = generation.turn.usage
            if generation.turn.earlier:
                usage = replace(usage, prompt_tokens=0, cached_tokens=0)
            counts.append(usage)
        return Usage.total(counts)

    def numbered(self, events: list[Event]) -> list[Event]:
        """Give each call among a turn's events its place in the reply."""
        for place, event in enumerate(events):
            if type(event) is CallStart:
                events[place] = replace(event, index=self._calls)
                self._calls += 1
        return events

    def conclude(self) -> Finish:
        """Make the reply's only finish from the outcome of its last turn, or raise that turn's fault."""
        outcome = self.generations[-1].turn.outcome
        assert outcome is not None
        if outcome.fault:
            raise outcome.fault
        reason = outcome.reason
        if reason == "stop" and self._calls:
            reason = "tool_calls"
        self.finish = Finish(reason, self.usage, outcome.stop_string)
        return self.finish


@dataclass(frozen=True)
class Job:
    """A request that has passed every check, with a reply for each of its choices."""

    replies: Sequence[ReplyInProgress]
    scope: str  # whose cached turns it may use
    affinity: int  # the same for requests that share the start of their prompt

    @property
    def prompt(self) -> PackedPrompt:
        """The request's own prompt, with which every choice starts."""
        return self.replies[0].generations[0].prompt

    @property
    def usage(self) -> Usage:
        return Usage.of_choices([reply.usage for reply in self.replies])

    @property
    def is_repeatable(self) -> bool:
        """Whether the model would write the same again, since nothing is left to chance."""
        sampling = self.replies[0].generations[0].turn.conversation.sampling
        return sampling.temperature == 0 or sampling.top_k == 1 or sampling.seed is not None

    def call_ends(self) -> Iterator[CallEnd]:
        """Yield how each call ended, those that were not passed on included."""
        for turn in self._turns():
            yield from turn.call_ends

    def second_tries(self) -> Iterator[Cause]:
        """Yield the cause of each second try."""
        for turn in self._turns():
            if turn.outcome and turn.outcome.bad_call:
                yield turn.outcome.bad_call.cause

    @property
    def loops(self) -> int:
        return sum(turn.loops for turn in self._turns())

    def _turns(self) -> Iterator[Turn]:
        for reply in self.replies:
            for generation in reply.generations:
                yield generation.turn
