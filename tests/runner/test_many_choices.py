"""Many choices on a long conversation do not hold the event loop."""

import asyncio
from collections import Counter

from msgspec.structs import replace

from descant.config import Policy
from descant.core.conversation import Call, Conversation, Message, Tool
from descant.engines import ReplayEngine
from descant.prompt.history import keys
from descant.runner import Runner
from tests.server.pipeline import model_in

CHOICES, CALLS = 16, 50


def long_conversation():
    messages = [Message("user", "Look around.")]
    for number in range(CALLS):
        messages.append(Message("assistant", calls=(Call(f"call_{number}", "look", "{}"),)))
        messages.append(Message("tool", "Nothing.", call_id=f"call_{number}"))
    return Conversation(tuple(messages), (Tool("look"),))


async def runner_with_answers():
    engine = ReplayEngine([f"Answer {number}." for number in range(CHOICES)], batch_size="all")
    return await Runner.start(model_in("hermes"), engine, Policy(history="exact"))


def test_the_conversation_is_not_read_again_for_each_choice_and_yet_each_is_remembered(monkeypatch):
    async def scenario():
        runner = await runner_with_answers()
        conversation = long_conversation()
        job = runner.prepare(conversation, choices=CHOICES)
        calls_read = []
        with monkeypatch.context() as patch:
            patch.setattr(keys, "_canonical", lambda *arguments: calls_read.append(arguments))
            async for _ in runner.run(job):
                pass
        assert not calls_read
        for number in range(CHOICES):
            further = (Message("assistant", f"Answer {number}."), Message("user", "Go on."))
            runner.prepare(replace(conversation, messages=conversation.messages + further))
        assert runner.history.counts["hit"] == CHOICES

    asyncio.run(scenario())


def test_one_choice_starts_or_ends_in_each_round_of_the_event_loop(monkeypatch):
    rounds = 0
    work_by_round = Counter()

    async def count_rounds():
        nonlocal rounds
        while True:
            rounds += 1
            await asyncio.sleep(0)

    def counted(work):
        def call(*arguments, **options):
            work_by_round[rounds] += 1
            return work(*arguments, **options)

        return call

    async def scenario():
        runner = await runner_with_answers()
        monkeypatch.setattr(runner.engine, "generate", counted(runner.engine.generate))
        monkeypatch.setattr(runner.history, "remember", counted(runner.history.remember))
        counting = asyncio.create_task(count_rounds())
        async for _ in runner.run(runner.prepare(long_conversation(), choices=CHOICES)):
            pass
        counting.cancel()

    asyncio.run(scenario())
    assert list(work_by_round.values()) == [1] * (2 * CHOICES)
