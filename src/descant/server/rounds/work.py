"""Plans the rounds of a request. Nearly every request has one, which goes straight from the runner to the client."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from descant.api import Encoder, Request
from descant.core import events as ev
from descant.core.conversation import Conversation
from descant.core.packed_ids import PackedIds
from descant.core.shortening import Compaction, compacted, open_calls
from descant.errors import ContextOverflowError
from descant.runner import Progress, Shortcut
from descant.server.rounds.clearing import cleared
from descant.server.rounds.mcp_tools import McpTools
from descant.server.rounds.rounds import Rounds
from descant.server.rounds.summary import Summariser
from descant.server.rounds.tool_loop import ToolLoop


@dataclass(frozen=True)
class Work:
    """A request that has passed every check. The first item that `run` yields says that it is accepted."""

    prompt_ids: PackedIds
    run: Callable[[Shortcut | None], AsyncGenerator[Progress, None]]  # work of several rounds has no use for it


@dataclass(frozen=True)
class _Outset:
    conversation: Conversation
    tools: McpTools | None
    news: list[ev.Event]  # what the client is told before the model begins


async def plan_work(request: Request[Encoder], conversation: Conversation, rounds: Rounds) -> Work:
    outset = await _outset(request, conversation, rounds)
    conversation = outset.conversation
    compaction = request.compaction
    if compaction or outset.tools:
        prompt_ids = await rounds.prompt_ids(conversation)
        if compaction and _is_due(compaction, outset, len(prompt_ids), rounds):
            summariser = Summariser(conversation, compaction.instructions, rounds)
            summariser.check_length(len(prompt_ids))
            rounds.ticket.is_plain = False
            return Work(prompt_ids, lambda _: _compact(outset, summariser, compaction, rounds))
        if outset.tools:
            if len(prompt_ids) >= rounds.context_length:  # before any approved call is run
                raise ContextOverflowError(len(prompt_ids), rounds.context_length)
            rounds.ticket.is_plain = False
            loop = ToolLoop(conversation, outset.tools, rounds)
            return Work(prompt_ids, lambda _: _after(outset.news, loop.run()))

    job = await rounds.prepare(conversation)
    if outset.news:
        return Work(job.prompt.token_ids, lambda shortcut: _after(outset.news, rounds.run(job, shortcut)))
    return Work(job.prompt.token_ids, partial(rounds.run, job))


async def prompt_as_planned(request: Request[Encoder], conversation: Conversation, rounds: Rounds) -> PackedIds:
    """Give the ids of a request's prompt, before any new compaction."""
    outset = await _outset(request, conversation, rounds)
    return await rounds.prompt_ids(outset.conversation)


async def _outset(request: Request[Encoder], conversation: Conversation, rounds: Rounds) -> _Outset:
    tools = None
    if request.mcp:
        tools = await McpTools.fetch(request.mcp)
        conversation = tools.added_to(conversation)
        rounds.ticket.note_ignored([f"allowed_tools.{name[:64]}" for name in tools.unknown_names[:8]])
    conversation, reports = await cleared(conversation, request.clearings, rounds)
    return _Outset(conversation, tools, [*reports, *(tools.news if tools else ())])


def _is_due(compaction: Compaction, outset: _Outset, tokens: int, rounds: Rounds) -> bool:
    """A turn that is under way is finished first. The next request then compacts it too."""
    if compaction.threshold == 0:
        return True
    conversation = outset.conversation
    has_approved_calls = outset.tools is not None and bool(outset.tools.use.approved)
    is_under_way = conversation.continue_final_message or has_approved_calls or bool(open_calls(conversation.messages))
    return tokens > rounds.threshold(compaction.threshold) and not is_under_way


async def _after(news: list[ev.Event], progress: AsyncGenerator[Progress, None]) -> AsyncGenerator[Progress, None]:
    """The news goes with the first item, so that a refusal can still be an HTTP status."""
    async with aclosing(progress):
        async for choice, events in progress:
            yield choice, news + events
            news = []


async def _compact(
    outset: _Outset, summariser: Summariser, compaction: Compaction, rounds: Rounds
) -> AsyncGenerator[Progress, None]:
    reports = [event for event in outset.news if isinstance(event, ev.Cleared)]
    yield 0, [*reports, ev.CompactionStart()]
    summary = await summariser.write()
    yield 0, [ev.CompactionEnd(summary)]
    if not compaction.goes_on:
        yield 0, [ev.Finish("stop", rounds.ticket.usage)]
        return

    # From here on the usage leaves out the summary, since agents take it for the size of their context.
    conversation = compacted(outset.conversation, summary)
    if outset.tools:
        yield 0, [*outset.tools.news]
        rest = ToolLoop(conversation, outset.tools, rounds).run()
    else:
        rest = rounds.run(await rounds.prepare(conversation))
    async with aclosing(rest):
        async for progress in rest:
            yield progress
