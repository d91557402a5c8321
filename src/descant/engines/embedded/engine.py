"""llama.cpp in a child process, behind the same interface as an engine that runs elsewhere.

A RemoteEngine does the talking to the child. This wraps it with two things: keeping the child alive (supervisor.py),
and sharing its one context among replies (room.py), some of which can be paused for that (reply.py).

llama.cpp writes on whether or not anyone reads. So that the room knows how full the context is, a task of its own
reads each reply as it comes, and the caller reads from that task's queue. The context's length bounds the queue.
"""

import asyncio
import secrets
from asyncio.subprocess import Process
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, aclosing
from importlib.util import find_spec
from pathlib import Path
from typing import TypeAlias

from descant.config.engine import EngineOptions
from descant.core.conversation import JsonObject, Routing
from descant.core.tokens import TokenTable
from descant.engines.base import Batch, EngineInfo, EngineRequest, Forwarded
from descant.engines.embedded.adapter import EmbeddedAdapter
from descant.engines.embedded.reply import ResumableReply
from descant.engines.embedded.room import Claim, Room
from descant.engines.embedded.settings import child_settings
from descant.engines.embedded.supervisor import Supervisor
from descant.engines.http.client import Client
from descant.engines.http.failures import BusyError, UnavailableError
from descant.engines.http.remote import RemoteEngine
from descant.errors import EngineError, MissingExtraError
from descant.loading import hub

_Outbox: TypeAlias = asyncio.Queue[Batch | Exception]

_EXTRA_MODULES = ("xllamacpp", "safetensors", "ml_dtypes")


class EmbeddedEngine:
    def __init__(self, model: str, options: EngineOptions) -> None:
        if not all(map(find_spec, _EXTRA_MODULES)):
            raise MissingExtraError("The embedded engine", "embedded")
        key = secrets.token_urlsafe(32)
        self._client = Client("http://127.0.0.1", key)  # the child chooses the port
        self._adapter = EmbeddedAdapter(self._client, model, options)
        self._remote = RemoteEngine([self._adapter], options)

        self.weights = _find_weights(model)
        settings = child_settings(self.weights, key, options)
        self._child = Supervisor(settings, self._client, options)
        self._context_length = settings["context_length"]
        self._room = Room(self._context_length, options.parallel, options.first_token_timeout)

    @property
    def ready(self) -> bool:
        return self._child.is_up and self._remote.ready

    @property
    def url(self) -> str:
        """Where the child listens now."""
        return self._client.url

    @property
    def process(self) -> Process | None:
        """The latest child."""
        return self._child.process

    async def start(self, tokens: TokenTable, encode: Callable[[str], list[int]]) -> EngineInfo:
        try:
            await self._child.start()
            info = await self._remote.start(tokens, encode)
        except BaseException:
            await self.close()
            raise
        # llama.cpp keeps each reply within the length that the model was trained on, however large the context.
        self._context_length = info.context_length or self._context_length
        return info

    async def generate(self, request: EngineRequest) -> AsyncGenerator[Batch, None]:
        reply = ResumableReply(request, self._context_length, self._room.take_ticket())
        outbox: _Outbox = asyncio.Queue()
        writer = asyncio.create_task(self._write(reply, outbox))
        try:
            while True:
                item = await outbox.get()
                if isinstance(item, Exception):
                    raise item
                yield item
                if item.ending is not None:
                    return
        finally:
            writer.cancel()
            await asyncio.wait([writer])

    def forward(self, path: str, body: JsonObject, routing: Routing) -> AbstractAsyncContextManager[Forwarded]:
        return self._remote.forward(path, body, routing)

    async def close(self) -> None:
        await self._remote.close()
        await self._child.close()

    async def _write(self, reply: ResumableReply, outbox: _Outbox) -> None:
        """Put the whole reply into the outbox, or else the error that ended it."""
        try:
            has_ended = False
            while not has_ended:
                async with self._room.lend(reply.loan):
                    has_ended = await self._write_on_a_live_child(reply, outbox)
        except Exception as error:
            outbox.put_nowait(error)

    async def _write_on_a_live_child(self, reply: ResumableReply, outbox: _Outbox) -> bool:
        """Write part of the reply. If the child dies before the reply has a token, the next child gets it."""
        process = await self._child.wait_until_up()
        try:
            return await self._write_part(reply, outbox)
        except UnavailableError:
            child_is_alive = process.returncode is None
            if reply.ids or child_is_alive:
                raise
        await self._child.wait_until_up()
        return await self._write_part(reply, outbox)

    async def _write_part(self, reply: ResumableReply, outbox: _Outbox) -> bool:
        """Write until the reply ends or is paused, and say whether it has ended."""
        written_before = len(reply.ids)
        try:
            async with aclosing(self._remote.generate(reply.next_request())) as batches:
                async for batch in batches:
                    passed_on = reply.take(batch)
                    if passed_on is not None:
                        outbox.put_nowait(passed_on)
                    if batch.ending is not None:
                        return True
                    if self._must_give_way(reply):
                        break
        except BusyError:
            # The context filled up after all, because this process stood still for too long to prevent it.
            if len(reply.ids) == written_before or reply.tokens_left <= 0:
                raise

        if reply.loan.claim is not Claim.PAUSABLE:
            raise EngineError(
                f"the embedded engine ran out of context after {len(reply.ids)} tokens of this reply, because other "
                "long replies were running, and a reply that follows a grammar cannot be paused. Send the request "
                "again; with a token limit below the rest of the context, its room is reserved"
            )
        return False

    def _must_give_way(self, reply: ResumableReply) -> bool:
        if not reply.ids:
            return False
        is_about_to_end = reply.tokens_left <= 0 or reply.ids[-1] in self._adapter.tokens.stop_ids
        return not is_about_to_end and self._room.must_give_way(reply.loan)


def _find_weights(model: str) -> Path:
    gguf = hub.find_gguf(model)
    if gguf is not None:
        return gguf
    from descant.engines.embedded.convert import converted  # it needs the extra, and is slow to import

    return converted(model)
