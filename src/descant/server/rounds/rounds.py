"""The rounds of one request. A *round* is one prompt and the model's reply to it."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, TypeAlias

from descant.core.conversation import Conversation
from descant.core.events import Event
from descant.core.packed_ids import PackedIds
from descant.core.reply import Reply, collect
from descant.prompt.outsized import measured
from descant.runner import Job, Progress, Runner, Shortcut
from descant.server.ticket import Ticket

InThread: TypeAlias = Callable[[Callable[[], Any]], Awaitable[Any]]

_NEARLY_FULL = 0.9
_UNKNOWN_CONTEXT = 131072
_NEVER_OUTSIZED = 200_000  # bytes of a request


class Rounds:
    def __init__(self, ticket: Ticket, runner: Runner, in_thread: InThread, choices: int = 1) -> None:
        self.ticket = ticket
        self.context_length = runner.context_length or _UNKNOWN_CONTEXT
        self._runner = runner
        self._in_thread = in_thread
        self._choices = choices

    def threshold(self, asked: int | None) -> int:
        """Clients choose their thresholds for a vendor's context, and a smaller one would overflow before them."""
        nearly_full = int(self.context_length * _NEARLY_FULL)
        return nearly_full if asked is None else min(asked, nearly_full)

    async def prompt_ids(self, conversation: Conversation) -> PackedIds:
        """Give the ids of a prompt, even of one that is too long."""
        write = partial(self._runner.prompt_ids, scope=self.ticket.owner)
        ids: PackedIds = await self._in_thread(lambda: write(self._measured(conversation)))
        return ids

    async def count(self, conversation: Conversation) -> int:
        return len(await self.prompt_ids(conversation))

    async def prepare(self, conversation: Conversation) -> Job:
        """Prepare the next round. Even a short schema can take long, so this is always done in a thread."""
        prepare = partial(self._runner.prepare, scope=self.ticket.owner, choices=self._choices)
        job: Job = await self._in_thread(lambda: prepare(self._measured(conversation)))
        self.ticket.jobs.append(job)
        return job

    def run(self, job: Job, shortcut: Shortcut | None = None) -> AsyncGenerator[Progress, None]:
        return self._runner.run(job, shortcut)

    async def ask(self, conversation: Conversation) -> Reply:
        """Run a round that the client does not see."""
        events: list[Event] = []
        async with aclosing(self.run(await self.prepare(conversation))) as progress:
            async for _, batch in progress:
                events += batch
        return collect(events)

    def _measured(self, conversation: Conversation) -> Conversation:
        if self.ticket.size < _NEVER_OUTSIZED:
            return conversation
        return measured(conversation)
