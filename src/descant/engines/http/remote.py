"""The one streaming loop for every engine that is reached over HTTP.

A request goes to one server of the pool. If that server fails before the first token, another is tried; after the
first token, a failure is the caller's to report, since tokens cannot be taken back.

This is the hot path. One generator stands between the socket and the caller, so retries live inside it.
"""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial

from descant.config.engine import EngineOptions
from descant.core.conversation import JsonObject, Routing, Sampling
from descant.core.tokens import TokenTable
from descant.engines.base import Batch, EngineInfo, EngineRequest, Forwarded, Offer, decline
from descant.engines.http.adapter import Adapter
from descant.engines.http.failures import BusyError, Refusal, StalledError, UnavailableError
from descant.engines.http.pool import Pool, PoolMember
from descant.engines.http.reader import Reader
from descant.engines.http.transfer import Pieces, Transfer
from descant.errors import DescantError, EngineError

_RETRY_PAUSE_SECONDS = 0.1
# SGLang and vLLM answer 200 before they look at a request, and refuse it in the stream's first event. While the
# caller has not been told that the request is accepted, such a refusal can still become an HTTP status.
REFUSAL_SECONDS = 1.0


class RemoteEngine:
    def __init__(self, adapters: Sequence[Adapter], options: EngineOptions) -> None:
        self._pool = Pool(adapters)
        self._options = options

    @property
    def ready(self) -> bool:
        return self._pool.ready

    @property
    def adapters(self) -> tuple[str, ...]:
        return self._pool.adapters

    async def look_for_adapter(self, name: str) -> None:
        await self._pool.look_for_adapter(name)

    async def start(self, tokens: TokenTable, encode: Callable[[str], list[int]]) -> EngineInfo:
        try:
            await self._pool.start(tokens, encode, self._options.start_timeout)
        except BaseException:
            await self.close()
            raise
        return self._pool.info()

    async def generate(self, request: EngineRequest, offer: Offer = decline) -> AsyncGenerator[Batch, None]:
        first_token_timeout = self._options.first_token_timeout
        token_timeout = self._options.token_timeout
        tried: list[PoolMember] = []
        accepted = False
        streaming = False
        await self.look_for_adapter(request.routing.model)
        while True:
            await self._pause(tried)
            member = self._pool.choose(request, tried)
            tried.append(member)
            member.running += 1
            adapter = member.adapter
            transfer = None
            try:
                await self._pool.make_sure_of(member)
                transfer = await adapter.post(request, await _encode(adapter, request), first_token_timeout)
                reader = adapter.reader(adapter.tokens, request)
                batch = await _early_batch(transfer, reader)
                if not accepted:
                    accepted = True
                    transfer.deadline = math.inf  # a slow caller is not the engine's fault
                    yield Batch([])
                    transfer.allow(first_token_timeout)
                if batch is None:
                    batch = await transfer.read_until(reader.feed)
                read_and_offer = _offering(transfer, reader, offer)
                while batch.ending is None:
                    streaming = True
                    transfer.deadline = math.inf
                    yield batch
                    transfer.allow(token_timeout)
                    batch = await transfer.read_until(read_and_offer)
                transfer.let_end()
                transfer = None
                break
            except (Refusal, UnavailableError) as fault:
                if isinstance(fault, Refusal) and not streaming and (amended := adapter.amend(fault, request)):
                    request = amended
                    tried.pop()
                    continue
                error = adapter.explain(fault, request) if isinstance(fault, Refusal) else fault
                if streaming or not self._should_retry(error, tried):
                    raise error from None
            finally:
                member.running -= 1
                if transfer is not None:
                    transfer.close()
        yield batch

    @asynccontextmanager
    async def forward(self, path: str, body: JsonObject, routing: Routing) -> AsyncIterator[Forwarded]:
        await self.look_for_adapter(routing.model)
        member = self._pool.choose(EngineRequest([], Sampling(), routing=routing), [])
        member.running += 1
        try:
            await self._pool.make_sure_of(member)
            with closing(await member.adapter.forward(path, body, routing)) as transfer:
                if transfer.status in (401, 403):  # the client would take it for a verdict on its own key
                    raise EngineError("the engine refused Descant's key")
                content_type = transfer.header(b"content-type") or "application/json"
                read = partial(self._read_forwarded, transfer)
                yield Forwarded(transfer.status, content_type, transfer.header(b"retry-after"), read)
        finally:
            member.running -= 1

    async def _read_forwarded(self, transfer: Transfer) -> bytes:
        transfer.allow(self._options.first_token_timeout)
        piece = await transfer.read()
        transfer.deadline = math.inf  # a slow client is not the engine's fault
        return piece

    async def close(self) -> None:
        await self._pool.close()

    async def _pause(self, tried: Sequence[PoolMember]) -> None:
        if tried and not self._pool.has_other(tried):
            await asyncio.sleep(_RETRY_PAUSE_SECONDS)

    def _should_retry(self, error: DescantError, tried: Sequence[PoolMember]) -> bool:
        """Note the last server's failure. Each other server gets one try, and a lone one a second unless it stalled."""
        if not isinstance(error, UnavailableError):
            return False
        if not isinstance(error, BusyError):
            self._pool.mark_down(tried[-1], error)
        if self._pool.has_other(tried):
            return True
        return len(tried) == 1 and not isinstance(error, StalledError) and not error.retry_after


async def _encode(adapter: Adapter, request: EngineRequest) -> Pieces:
    if request.images:
        return await asyncio.to_thread(adapter.encode, request)
    return adapter.encode(request)


def _offering(transfer: Transfer, reader: Reader, offer: Offer) -> Callable[[bytes], Batch | None]:
    now = asyncio.get_running_loop().time

    def read_and_offer(data: bytes) -> Batch | None:
        batch = reader.feed(data)
        if batch is None or batch.ending is not None or not offer(batch):
            return batch
        transfer.deadline = now() + transfer.patience
        return None

    return read_and_offer


async def _early_batch(transfer: Transfer, reader: Reader) -> Batch | None:
    """Read the start of the stream if it comes soon, which raises if it is a refusal."""
    try:
        async with asyncio.timeout(REFUSAL_SECONDS):
            await transfer.readable()
    except TimeoutError:
        return None
    return reader.feed(await transfer.read())
