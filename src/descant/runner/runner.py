"""Runs conversations on one model and one engine.

`prepare` does all that can refuse a request, so that a refusal comes before any of the reply. `run` then makes the
events of each choice in three loops, one inside the other:

    for each generation                 a bad call gets a second try
        for each request to the engine  a turn takes another once Descant has closed its reasoning
            for each batch of tokens    except those that take the shortcut (shortcut.py)

The three are one generator, since every further generator between the engine and the client costs each batch time.
"""

import asyncio
import threading
import zlib
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import Self, TypeAlias, TypeVar

from msgspec.structs import replace

from descant.config.policy import Policy, under_policy
from descant.core.conversation import Call, CallChecks, Conversation, Message, Sampling
from descant.core.events import Event
from descant.core.packed_ids import PackedIds
from descant.core.waits import errand
from descant.engines import Batch, Engine, EngineInfo, EngineRequest
from descant.engines.base import Offer, decline, offering
from descant.errors import EngineError, RequestError, SetupError
from descant.model import Model
from descant.prompt.history.splicing import History
from descant.prompt.images import CANNOT_SEE
from descant.prompt.rendered import PackedPrompt
from descant.runner import second_try
from descant.runner.call_gate import BadCall
from descant.runner.job import Generation, Job, ReplyInProgress
from descant.runner.merging import Turnstile, merged
from descant.runner.outcome import Outcome
from descant.runner.sampling import checked_defaults, room_after, settle
from descant.runner.shortcut import Shortcut
from descant.runner.steering import Steer, Steering
from descant.runner.turn import LONG_TURN, Turn

T = TypeVar("T")

# Which of a request's choices, and what happened in it.
Progress: TypeAlias = tuple[int, list[Event]]

# These threads mostly wait. In asyncio's own few, slow checks would hold up all else that needs one.
_THREADS = ThreadPoolExecutor(256, "descant-running")


class Runner:
    """Make one with `start`, unless the engine is running already. `keep_steps` keeps every batch, for a trace."""

    def __init__(
        self, model: Model, engine: Engine, info: EngineInfo, policy: Policy, *, keep_steps: bool = False
    ) -> None:
        _check_markers_are_shown(model, info)
        self.model = model
        self.engine = engine
        self._offering = offering(engine)
        self.info = info
        # A script says what each reply is to be, bad calls included. A second try would use up its next turn.
        usual_checks: CallChecks = "off" if info.ignores_constraints else "retry"
        self.policy = replace(policy, call_checks=policy.call_checks or usual_checks)
        self.context_length = info.context_length or model.context_length
        self.history = History(model.renderer, policy.history, policy.history_bytes)
        self._default_sampling = checked_defaults(policy, model.sampling, info)
        self._keep_steps = keep_steps
        self._steering = Steering(model, info)

    @classmethod
    async def start(cls, model: Model, engine: Engine, policy: Policy, *, keep_steps: bool = False) -> Self:
        """Start the engine, which the caller closes."""
        info = await engine.start(model.tokens, model.encode)
        return cls(model, engine, info, policy, keep_steps=keep_steps)

    @property
    def cannot_see(self) -> str:
        """Why the model cannot be shown images, or nothing if it can."""
        if not self.model.renderer.image_placeholder:
            return CANNOT_SEE
        return self.info.cannot_see

    def prepare(self, conversation: Conversation, *, scope: str = "", choices: int = 1) -> Job:
        """Write the prompt and the grammar, or raise RequestError. Slow for long prompts, and safe in a thread."""
        if conversation.return_token_ids and not self.info.gives_ids:
            raise RequestError(f"the {self.info.name} engine gives only text", param="return_token_ids")
        first = self._generation(conversation, scope)
        replies = [ReplyInProgress(first)]
        for choice in range(1, choices):
            turn = self._turn(_reseeded(first.turn.conversation, choice), first.prompt)
            replies.append(ReplyInProgress(Generation(first.prompt, first.steer, turn, first.trail)))
        return Job(replies, scope, _affinity(conversation, scope))

    def prompt_ids(self, conversation: Conversation, *, scope: str = "") -> PackedIds:
        """Give the ids of the prompt that `prepare` would write, even of one that is too long."""
        return self.history.render(conversation, scope=scope).token_ids

    def run(self, job: Job, shortcut: Shortcut | None = None) -> AsyncGenerator[Progress, None]:
        """Stream a job's events, but for those that take the shortcut.

        The first item says that the engine has accepted the job, and closing stops the engine.
        """
        if len(job.replies) == 1:
            return self._run(job, 0, None, shortcut)
        turnstile = Turnstile()
        return merged([self._run(job, choice, turnstile, None) for choice in range(len(job.replies))])

    async def _run(
        self, job: Job, choice: int, turnstile: Turnstile | None, shortcut: Shortcut | None
    ) -> AsyncGenerator[Progress, None]:
        reply = job.replies[choice]
        numbered = reply.numbered
        offer = shortcut.offer if shortcut else decline
        if reply.generations[0].turn.tokens_left == 0:
            if turnstile:
                await turnstile.pass_through()
            await self._fill_cache(job)
        while True:
            generation = reply.generations[-1]
            turn = generation.turn
            steer = generation.steer
            if shortcut:
                shortcut.reader = turn.plain
            events = turn.write(steer.ids)
            while turn.outcome is None:
                if turnstile:
                    await turnstile.pass_through()
                async with aclosing(self._batches(_request(generation, steer, job), offer)) as batches:
                    await anext(batches, None)
                    yield choice, numbered(events)
                    async for batch in batches:
                        if turn.may_take_long(batch):
                            events = await _in_thread(turn.feed, batch)
                        else:
                            events = turn.feed(batch)
                        if turn.interrupted:
                            break
                        if events:
                            yield choice, numbered(events)
                    else:
                        raise EngineError("the engine closed the stream before it had finished")
                if turn.outcome is None:
                    steer = await _in_thread(self._steering.past_reasoning, turn.conversation, turn.closings)
                    events += turn.write(steer.ids)

            outcome = turn.outcome
            if outcome.bad_call is None:
                break
            yield choice, numbered(events)
            again = await _in_thread(self._second_try, generation, outcome, outcome.bad_call, job.scope)
            reply.generations.append(again)
        if turnstile:
            await turnstile.pass_through()
        if len(turn.output_ids) > LONG_TURN:
            await _in_thread(self._remember, generation, outcome, job.scope)
        else:
            self._remember(generation, outcome, job.scope)
        yield choice, [*numbered(events), reply.conclude()]

    def _batches(self, request: EngineRequest, offer: Offer = decline) -> AsyncGenerator[Batch, None]:
        if self._offering is None:
            return self.engine.generate(replace(request, prompt_ids=list(request.prompt_ids)))
        return self._offering(request, offer)

    async def _fill_cache(self, job: Job) -> None:
        """Have the engine read a prompt that asks for no tokens. Engines write at least one, which is dropped."""
        request = _request(job.replies[0].generations[0], Steer([], None), job)
        request = replace(request, sampling=Sampling(max_tokens=1))
        async with aclosing(self._batches(request)) as batches:
            async for _ in batches:
                pass

    def _second_try(self, failed: Generation, outcome: Outcome, bad_call: BadCall, scope: str) -> Generation:
        """All the tries share the request's token limit."""
        turn = failed.turn
        conversation = turn.conversation
        if bad_call.flaw.must_be_told:
            conversation = second_try.told(conversation, outcome.reply, bad_call)
            prompt = self.history.render(conversation, scope=scope, context=self.context_length)
            steer = self._steering.at_start(conversation, prompt.start)
        else:
            prompt = second_try.up_to(turn.opening_of(bad_call), failed.prompt, turn.output_ids, self.model.tokens)
            opens_turn = prompt.token_ids == failed.prompt.token_ids
            steer = self._steering.at_call(second_try.with_a_call_required(conversation), prompt, opens_turn=opens_turn)

        tokens_left = turn.tokens_left
        if self.context_length:
            tokens_left = min(tokens_left, self.context_length - len(prompt.token_ids))
        conversation = replace(conversation, sampling=replace(conversation.sampling, max_tokens=max(tokens_left, 0)))
        return Generation(prompt, steer, self._turn(conversation, prompt, earlier=[*turn.earlier, outcome]))

    def _generation(self, conversation: Conversation, scope: str) -> Generation:
        conversation = under_policy(conversation, self.policy)
        trail = self.history.trail_of(conversation, scope)
        prompt = self.history.render(conversation, scope=scope, context=self.context_length, trail=trail)
        room = room_after(len(prompt.token_ids), self.context_length)
        sampling = settle(conversation.sampling, self._default_sampling, self.info, room)
        conversation = replace(conversation, sampling=sampling)
        steer = self._steering.at_start(conversation, prompt.start)
        return Generation(prompt, steer, self._turn(conversation, prompt), trail)

    def _turn(self, conversation: Conversation, prompt: PackedPrompt, earlier: Sequence[Outcome] = ()) -> Turn:
        format = self.model.format
        tokens = self.model.tokens
        return Turn(conversation, prompt, format, tokens, self.policy, earlier=earlier, keep_steps=self._keep_steps)

    def _remember(self, generation: Generation, outcome: Outcome, scope: str) -> None:
        """Keep a turn's exact ids, for the prompt of the request that continues it."""
        if outcome.fault or not outcome.exact or generation.turn.earlier:
            return
        reply = outcome.reply
        turn = generation.turn
        calls = tuple(Call(call.id, call.name, call.arguments) for call in reply.tool_calls)
        message = Message("assistant", reply.content, reply.reasoning, calls)
        self.history.remember(
            turn.conversation, generation.prompt, turn.output_ids, message, scope=scope, trail=generation.trail
        )


async def _in_thread(work: Callable[..., T], *arguments: object) -> T:
    """If the caller is cancelled, so is any work that this has given to a helper process."""
    is_over = threading.Event()
    context = errand(lambda: not is_over.is_set())
    try:
        return await asyncio.wrap_future(_THREADS.submit(context.run, work, *arguments))
    finally:
        is_over.set()


def _request(generation: Generation, steer: Steer, job: Job) -> EngineRequest:
    """Ask the engine for the rest of a turn."""
    turn = generation.turn
    prompt_ids = generation.prompt.token_ids
    if turn.output_ids:
        prompt_ids = prompt_ids + turn.output_ids
    sampling = replace(turn.conversation.sampling, max_tokens=turn.tokens_left)
    images = generation.prompt.images
    return EngineRequest(prompt_ids, sampling, steer.constraint, job.affinity, images, turn.conversation.routing)


def _check_markers_are_shown(model: Model, engine: EngineInfo) -> None:
    """Refuse an engine that would hide the format's markers, since reasoning and calls would then read as text."""
    markup = "\0".join(model.format.literals())
    hidden = [text for text, token in model.tokens.controls.items() if token in engine.hidden_tokens and text in markup]
    if hidden:
        raise SetupError(
            f"this version of {engine.name} hides the control tokens {', '.join(hidden)}, by which {model.name} marks "
            "its reasoning and its calls. Serve the same GGUF file with llama-server or the embedded engine"
        )


def _reseeded(conversation: Conversation, choice: int) -> Conversation:
    """Give a further choice a seed of its own, since one seed would make all the choices alike."""
    sampling = conversation.sampling
    if sampling.seed is None:
        return conversation
    return replace(conversation, sampling=replace(sampling, seed=sampling.seed + choice))


def _affinity(conversation: Conversation, scope: str) -> int:
    """Make a number that every turn of a conversation shares: a checksum of all before its first answer."""
    checksum = zlib.crc32(scope.encode())
    for message in conversation.messages:
        if message.role == "assistant":
            break
        checksum = zlib.crc32(message.content.encode(errors="replace"), checksum)
    return checksum
