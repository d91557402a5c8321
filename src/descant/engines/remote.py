"""The one streaming loop for every engine that is reached over HTTP.

This is the hot path. `generate` is the only generator between the socket and the caller, so retries live inside it,
and one timer per request, rarely re-armed, stands in for a timeout on every read.
"""

import asyncio
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence

import aiohttp
import msgspec

from descant.engines.adapter import Adapter
from descant.engines.base import Batch, EngineInfo, EngineRequest
from descant.engines.failures import Refusal, StalledError, UnavailableError
from descant.engines.options import EngineOptions
from descant.engines.pool import Member, Pool
from descant.errors import DescantError
from descant.tokens import TokenTable

_ERROR_BODY_BYTES = 65536
_RETRY_PAUSE_SECONDS = 0.1
_FAULTS = (Refusal, UnavailableError, aiohttp.ClientError, OSError)


class RemoteEngine:
    def __init__(self, adapters: Sequence[Adapter], options: EngineOptions) -> None:
        self._pool = Pool(adapters)
        self._options = options

    @property
    def ready(self) -> bool:
        return self._pool.ready

    async def start(self, tokens: TokenTable, encode: Callable[[str], list[int]]) -> EngineInfo:
        try:
            await self._pool.start(tokens, encode, self._options.start_timeout)
        except BaseException:
            await self.close()
            raise
        infos = [member.adapter.info for member in self._pool.members if member.trusted]
        return min(infos, key=lambda info: info.context_length or math.inf)

    async def generate(self, request: EngineRequest) -> AsyncGenerator[Batch, None]:
        tried: list[Member] = []
        accepted = streaming = False
        while True:
            member = await self._choose(request, tried)
            tried.append(member)
            attempt = _Attempt(member, self._options)
            try:
                read = await attempt.open(request)
                feed = member.adapter.reader(member.adapter.tokens, request).feed
                if not accepted:
                    accepted = True
                    yield Batch([])
                attempt.wait(self._options.first_token_timeout)
                while (batch := feed(data := await read())) is None or batch.ending is None:
                    if not data:
                        raise UnavailableError("the engine closed the stream before it had finished")
                    if batch is not None:
                        streaming = True
                        attempt.deadline = math.inf  # a slow caller is not the engine's fault
                        yield batch
                        attempt.wait(self._options.token_timeout)
                break
            except _FAULTS as fault:
                error = self._blame(member, fault, request)
                if streaming or not self._may_retry(error, tried):
                    raise error from None
            finally:
                attempt.close()
        self._pool.mark_up(member)
        yield batch

    async def close(self) -> None:
        await self._pool.close()

    async def _choose(self, request: EngineRequest, tried: Sequence[Member]) -> Member:
        if tried and not self._pool.has_other(tried):
            await asyncio.sleep(_RETRY_PAUSE_SECONDS)
        return self._pool.choose(request.affinity, tried)

    def _blame(self, member: Member, fault: Exception, request: EngineRequest) -> DescantError:
        if isinstance(fault, Refusal):
            error = fault.explain(len(request.prompt_ids), member.adapter.info.context_length)
        else:
            error = fault if isinstance(fault, UnavailableError) else UnavailableError.of(fault)
        if isinstance(error, UnavailableError):
            self._pool.mark_down(member, error)
        return error

    def _may_retry(self, error: DescantError, tried: Sequence[Member]) -> bool:
        """Each other server gets one try. A lone one gets a second, unless it has already used up the patience."""
        if not isinstance(error, UnavailableError):
            return False
        return self._pool.has_other(tried) or (len(tried) == 1 and not isinstance(error, StalledError))


class _Attempt:
    """One request on one server: its connection, its share of the load and its watchdog."""

    def __init__(self, member: Member, options: EngineOptions) -> None:
        self.deadline = math.inf
        self._member = member
        self._patience = options.first_token_timeout
        self._interval = min(options.first_token_timeout, options.token_timeout)
        self._loop = asyncio.get_running_loop()
        self._response: aiohttp.ClientResponse | None = None
        self._timer: asyncio.TimerHandle | None = None
        member.running += 1

    async def open(self, request: EngineRequest) -> Callable[[], Awaitable[bytes]]:
        """Send the request, and return the function that reads whatever has arrived."""
        adapter = self._member.adapter
        body = adapter.encode(request)
        try:
            async with asyncio.timeout(self._patience) as limit:
                response = self._response = await adapter.client.post(adapter.path, body)
                if response.status != 200:
                    raise Refusal(await _error_report(response), response.status)
        except TimeoutError:
            if limit.expired():
                raise StalledError(self._patience) from None
            raise
        self._watch(response.content)
        return response.content.readany

    def wait(self, seconds: float) -> None:
        self._patience = seconds
        self.deadline = self._loop.time() + seconds

    def close(self) -> None:
        self._member.running -= 1
        if self._timer is not None:
            self._timer.cancel()
        if self._response is not None:
            self._response.close()

    def _watch(self, stream: aiohttp.StreamReader) -> None:
        left = self.deadline - self._loop.time()
        if left > 0:
            self._timer = self._loop.call_later(min(left, self._interval), self._watch, stream)
        else:
            stream.set_exception(StalledError(self._patience))


async def _error_report(response: aiohttp.ClientResponse) -> object:
    body = b""
    while len(body) < _ERROR_BODY_BYTES and (data := await response.content.readany()):
        body += data
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None
