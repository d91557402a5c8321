"""Runs the model's calls to MCP tools and gives it their results, until it answers or needs the client."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from descant.core import events as ev
from descant.core.conversation import Call, Conversation, Message, ToolChoice
from descant.core.mcp import McpCall, offered_name
from descant.core.reply import Reply, collect
from descant.errors import ContextOverflowError
from descant.runner import Job, Progress
from descant.server.rounds.mcp_tools import McpTools, open_session
from descant.server.rounds.rounds import Rounds

MOST_CALLS = 50  # in one response, unless the request sets its own limit


class ToolLoop:
    def __init__(self, conversation: Conversation, tools: McpTools, rounds: Rounds) -> None:
        self._conversation = conversation
        self._tools = tools
        self._rounds = rounds
        self._sessions = {server.label: open_session(server) for server in tools.use.servers}
        self._calls_left = MOST_CALLS if tools.use.most_calls is None else tools.use.most_calls
        self._usages: list[ev.Usage] = []

    async def run(self) -> AsyncGenerator[Progress, None]:
        try:
            for call in self._tools.use.approved:
                name = offered_name(call.server, call.name)
                self._add(Message("assistant", calls=(Call(call.id, name, call.arguments),)))
                yield 0, [ev.McpCallStart(call)]
                yield 0, [await self._call(call)]

            finish = None
            while finish is None:
                job = await self._next_job()
                if job is None:
                    finish = ev.Finish("length", ev.Usage.total(self._usages))
                    break
                turn = _TurnView(self._tools)
                async with aclosing(self._rounds.run(job)) as progress:
                    async for _, events in progress:
                        yield 0, turn.for_client(events)
                reply = self._take(turn)

                needs_client = False
                for asked in reply.tool_calls:
                    offered = self._tools.offered.get(asked.name)
                    if offered is None:
                        needs_client = True
                        continue
                    call = McpCall(asked.id, offered.server.label, offered.tool.name, asked.arguments)
                    if offered.server.needs_approval(offered.tool):
                        needs_client = True
                        yield 0, [ev.McpApprovalAsked(call)]
                    else:
                        yield 0, [ev.McpCallStart(call)]
                        yield 0, [await self._call(call)]
                finish = self._finish(turn.finish, reply, needs_client=needs_client)
            yield 0, [finish]
        finally:
            for session in self._sessions.values():
                session.close()

    async def _next_job(self) -> Job | None:
        """Give None if results have filled the context. An error would keep them from the client."""
        conversation = self._conversation
        choice = conversation.tool_choice
        if self._calls_left <= 0:
            own = tuple(tool.name for tool in conversation.callable_tools if tool.name not in self._tools.offered)
            choice = replace(choice, allowed=own) if own else ToolChoice("none")
        sampling = replace(conversation.sampling, max_tokens=self._tokens_left())
        try:
            return await self._rounds.prepare(replace(conversation, tool_choice=choice, sampling=sampling))
        except ContextOverflowError:
            if not self._rounds.ticket.has_run_tools:
                raise
            return None

    def _take(self, turn: "_TurnView") -> Reply:
        reply = collect(turn.events)
        self._usages.append(reply.usage or ev.Usage())
        calls = tuple(Call(call.id, call.name, call.arguments) for call in reply.tool_calls)
        self._add(Message("assistant", reply.content, reply.reasoning, calls))
        return reply

    async def _call(self, call: McpCall) -> ev.McpCallEnd:
        if self._calls_left > 0:
            self._rounds.ticket.has_run_tools = True
            session = self._sessions[call.server]
            most_characters = self._rounds.context_length  # which is about a quarter of the context
            end = await session.call(call.name, call.arguments, most_characters)
        else:
            end = ev.McpCallEnd("it was not run, since this response may make no more calls", failed=True)
        self._calls_left -= 1
        self._add(Message("tool", f"Error: {end.output}" if end.failed else end.output, call_id=call.id))
        return end

    def _add(self, message: Message) -> None:
        """Once the model has called, it is free to answer."""
        conversation = self._conversation
        choice = conversation.tool_choice
        if choice.mode == "required":
            choice = replace(choice, mode="auto")
        messages = (*conversation.messages, message)
        self._conversation = replace(conversation, messages=messages, tool_choice=choice, continue_final_message=False)

    def _tokens_left(self) -> int | None:
        limit = self._conversation.sampling.max_tokens
        if limit is None:
            return None
        return max(limit - ev.Usage.total(self._usages).output_tokens, 0)

    def _finish(self, last: ev.Finish, reply: Reply, *, needs_client: bool) -> ev.Finish | None:
        """Give the reply's finish, or None if the model has results to read."""
        usage = ev.Usage.total(self._usages)
        if needs_client or not reply.tool_calls or last.reason == "length":
            return replace(last, usage=usage)
        if self._tokens_left() == 0 or self._calls_left < -MOST_CALLS:
            return ev.Finish("length", usage)
        return None


class _TurnView:
    """Keeps all of a turn's events. The client is not to run the calls of MCP tools, or to see the turn's finish."""

    def __init__(self, tools: McpTools) -> None:
        self.events: list[ev.Event] = []
        self.finish = ev.Finish("stop")
        self._tools = tools
        self._is_hiding = False

    def for_client(self, events: list[ev.Event]) -> list[ev.Event]:
        self.events += events
        shown: list[ev.Event] = []
        for event in events:
            if isinstance(event, ev.CallStart):
                self._is_hiding = event.name in self._tools.offered
            if isinstance(event, ev.Finish):
                self.finish = event
            elif not self._is_hiding:
                shown.append(event)
            if isinstance(event, ev.CallEnd):
                self._is_hiding = False
        return shown
