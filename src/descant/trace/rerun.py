"""A recorded request, run again through the same Turn and ReplyInProgress that the server uses."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from descant.config.engine import BatchSize
from descant.core.conversation import TurnStart
from descant.core.events import Event
from descant.core.packed_ids import PackedIds
from descant.errors import OutputError
from descant.formats import Format, format_from_toml
from descant.parse import Parser
from descant.prompt.rendered import PackedPrompt
from descant.runner import Generation, Outcome, ReplyInProgress, Step, Turn
from descant.runner.steering import Steer
from descant.trace import convert, layout
from descant.trace.asked import read_request, under_rules
from descant.trace.batching import rebatched


class Moment(Struct, gc=False):
    """One batch, and what came of it."""

    step: Step
    read: int = 0  # how many of its tokens; fewer than all once the turn is interrupted
    parsed: list[Event] = []
    passed: list[Event] = []  # on to the API
    error: OutputError | None = None


@dataclass(frozen=True)
class RerunTurn:
    choice: int
    title: str  # what tells it from the request's other turns, if there are any
    recorded: layout.Turn
    start: TurnStart
    turn: Turn
    moments: list[Moment]

    @property
    def reply(self) -> layout.Reply | None:
        """The reply as a trace holds it, if the turn finished."""
        return convert.save_reply(self.turn.outcome)

    @cached_property
    def blocks(self) -> list[layout.Block]:
        """What today's parser read."""
        return convert.save_events(self.turn.parsed)


class Rerun:
    def __init__(
        self, trace: layout.Trace, recorded: layout.Generation, batch_size: BatchSize | None, format: Format | None
    ) -> None:
        self.recorded = recorded
        self.format = format or format_from_toml(recorded.format, "generation.format")
        self.tokens = convert.load_vocabulary(recorded.vocabulary)
        self.trace = trace
        self.request = read_request(trace)
        self.conversation, self._policy = under_rules(self.request, recorded.rules)
        self._batch_size = batch_size
        self.turns = [turn for choice in range(len(recorded.choices)) for turn in self._turns_of(choice)]

    @property
    def is_streamed(self) -> bool:
        """Whether the client got events, and not one body."""
        return self.request.stream and self.trace.status == 200

    def parser(self, start: TurnStart) -> Parser:
        return Parser(self.format, self.conversation.tools, start=start, tokens=self.tokens)

    def _prompt_text(self) -> str:
        return self.tokens.decode(self.recorded.prompt_ids)

    def _turns_of(self, choice: int) -> Iterator[RerunTurn]:
        """Yield a choice's first turn, and then each second try that today's code still asks for."""
        recorded = self.recorded.choices[choice]
        label = [f"choice {choice}"] if len(self.recorded.choices) > 1 else []
        generation = self._generation(self.recorded.start, self.recorded.rules.max_tokens, [])
        reply = ReplyInProgress(generation)
        yield self._rerun(choice, label, recorded, reply)
        for number, second_try in enumerate(recorded.second_tries, 2):
            failed = generation.turn
            if not (failed.outcome and failed.outcome.bad_call):
                return
            generation = self._generation(second_try.start, second_try.max_tokens, [*failed.earlier, failed.outcome])
            reply.generations.append(generation)
            yield self._rerun(choice, [*label, f"try {number} ({second_try.cause})"], second_try, reply)

    def _generation(self, start: TurnStart, max_tokens: int, earlier: list[Outcome]) -> Generation:
        sampling = replace(self.conversation.sampling, max_tokens=max_tokens)
        conversation = replace(self.conversation, sampling=sampling)
        prompt = PackedPrompt(PackedIds.of(self.recorded.prompt_ids), conversation.tools, start, self._prompt_text)
        turn = Turn(conversation, prompt, self.format, self.tokens, self._policy, earlier=earlier)
        return Generation(prompt, Steer([], None), turn)

    def _rerun(self, choice: int, label: list[str], recorded: layout.Turn, reply: ReplyInProgress) -> RerunTurn:
        generation = reply.generations[-1]
        steps = [convert.load_step(batch) for batch in recorded.batches]
        if self._batch_size is not None:
            steps = rebatched(steps, self._batch_size)
        moments = list(_play(reply, generation.turn, steps))
        return RerunTurn(choice, ", ".join(label), recorded, generation.prompt.start, generation.turn, moments)


def _play(reply: ReplyInProgress, turn: Turn, steps: list[Step]) -> Iterator[Moment]:
    """Give a turn its steps. Where the server would have stopped the engine, that request's other tokens go unread.

    A batch that uses up the thinking budget is sent together with the closer that follows it, so never if none does.
    """
    unsent: list[Event] = []
    for step in steps:
        if turn.outcome or (turn.interrupted and not step.forced):
            yield Moment(step)
            continue
        moment = _take(reply, turn, step)
        unsent += moment.passed
        moment.passed = []
        if turn.outcome or not turn.interrupted:
            moment.passed = unsent
            unsent = []
        yield moment


def _take(reply: ReplyInProgress, turn: Turn, step: Step) -> Moment:
    read_before = len(turn.output_ids)
    parsed_before = len(turn.parsed)
    events = turn.write(step.batch.ids) if step.forced else turn.feed(step.batch)
    moment = Moment(step, len(turn.output_ids) - read_before, turn.parsed[parsed_before:], reply.numbered(events))
    if turn.outcome and turn.outcome.fault:
        moment.error = turn.outcome.fault
    elif turn.outcome and not turn.outcome.bad_call:
        moment.passed.append(reply.conclude())
    return moment
