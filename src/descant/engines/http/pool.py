"""Which of several servers gets a request.

Rendezvous hashing keeps requests of one affinity on the server that has their prefix, also across Descant replicas,
and moves only a lost server's share. A bound on load stops one busy affinity from swamping its server.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b

from msgspec.structs import replace

from descant.core.tokens import TokenTable
from descant.engines.base import EngineInfo, EngineRequest
from descant.engines.http import startup
from descant.engines.http.adapter import Adapter
from descant.engines.http.failures import BusyError, ChangedError, UnavailableError
from descant.engines.http.new_adapters import NewAdapters
from descant.errors import DescantError, NotFoundError, SetupError

logger = logging.getLogger("descant")

_LOAD_FACTOR = 1.25
_LOAD_SLACK = 2  # a few requests more than the others have is not worth a cold prefix
_POLL_SECONDS = 0.25
_WATCH_SECONDS = 2.0
_QUICKEST_START_SECONDS = 0.2
_LONGEST_NAME_SHOWN = 100


@dataclass(eq=False)
class PoolMember:
    adapter: Adapter
    running: int = 0
    trusted: bool = False  # it has passed the start-up checks, and has not failed them since
    up: bool = False
    checked: bool = False  # it has passed them all since it was last down
    complaint: str = ""  # the last that was logged
    identifying: "asyncio.Task[None] | None" = None
    asked_at: float = 0  # when a request last made sure that it had not changed

    @property
    def may_have_changed(self) -> bool:
        return self.adapter.starts_quickly and time.monotonic() - self.asked_at > _QUICKEST_START_SECONDS


class Pool:
    def __init__(self, adapters: Sequence[Adapter]) -> None:
        by_url = {adapter.client.url: adapter for adapter in adapters}
        self._servers = list(by_url.values())
        self.members: list[PoolMember] = []
        self._new_adapters = NewAdapters()
        self._watchers: list[asyncio.Task[None]] = []

    @property
    def ready(self) -> bool:
        return any(member.up for member in self.members)

    async def start(self, tokens: TokenTable, encode: Callable[[str], list[int]], timeout: float) -> None:
        """Wait until at least one server is up. One that is set up wrongly is an error even so."""
        self.members = [PoolMember(adapter) for adapter in self._servers]
        self._tokens = tokens
        self._encode = encode
        deadline = time.monotonic() + timeout
        problems = await self._connect_all()
        if len(problems) == len(self.members):
            logger.warning("waiting up to %g seconds for an engine: %s", timeout, "; ".join(problems))
        while len(problems) == len(self.members):
            if time.monotonic() >= deadline:
                raise SetupError(f"no engine was ready after {timeout:g} seconds: {'; '.join(problems)}")
            await asyncio.sleep(_POLL_SECONDS)
            problems = await self._connect_all()
        for problem in problems:
            logger.warning("starting without %s", problem)
        self._watchers = [asyncio.create_task(self._watch(member)) for member in self.members]

    def info(self) -> EngineInfo:
        """Say what the servers can do together: the shortest context, and a grammar that at least one enforces."""
        infos = [member.adapter.info for member in self.members if member.trusted]
        shortest = min(infos, key=lambda info: info.context_length or math.inf)
        dialect = next((info.dialect for info in infos if info.dialect), None)
        hidden_tokens = frozenset[int]().union(*(info.hidden_tokens for info in infos))
        cannot_see = min(info.cannot_see for info in infos)  # empty if any of them sees
        routing = frozenset.intersection(*(info.routing for info in infos))
        return replace(shortest, dialect=dialect, hidden_tokens=hidden_tokens, cannot_see=cannot_see, routing=routing)

    @property
    def adapters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for member in self.members for name in member.adapter.adapters))

    async def look_for_adapter(self, name: str) -> None:
        trusted = [member for member in self.members if member.trusted]
        up = [member for member in trusted if member.up] or trusted
        await self._new_adapters.look_for(name, [member.adapter for member in up])

    def choose(self, request: EngineRequest, tried: Sequence[PoolMember]) -> PoolMember:
        """Pick the best server that is up. Failing that, pick one that was up once, since it may be back."""
        trusted = [member for member in self.members if member.trusted]
        if not trusted:
            raise UnavailableError("no engine serves this model any more")
        trusted = self._with_adapter(trusted, request.routing.model)
        able = [member for member in trusted if member.adapter.reads(request)] or trusted
        fresh = [member for member in able if member not in tried] or able
        up = [member for member in fresh if member.up] or fresh
        return _balance(up, request.affinity)

    def _with_adapter(self, members: list[PoolMember], name: str) -> list[PoolMember]:
        """A server that lacks an adapter would answer with the base model, under the adapter's name."""
        meant = next(filter(None, (server.adapter_meant_by(name) for server in self._servers)), None)
        if meant is None:
            return members
        able = [member for member in members if meant in member.adapter.adapters]
        if not able:
            problem = f"the engine does not have the adapter {meant[:_LONGEST_NAME_SHOWN]!r} now"
            raise NotFoundError(problem, param="model", code="model_not_found")
        return able

    def has_other(self, tried: Sequence[PoolMember]) -> bool:
        return any(member.trusted and member not in tried for member in self.members)

    def mark_down(self, member: PoolMember, error: DescantError) -> None:
        if member.up:
            logger.warning("the engine at %s is down: %s", member.adapter.client.url, error)
        member.up = False
        member.checked = False

    async def make_sure_of(self, member: PoolMember) -> None:
        """A server may have started again with another model. Raises UnavailableError if it has."""
        if member.up and not member.may_have_changed:
            return
        if member.identifying is None or member.identifying.done():
            member.identifying = asyncio.create_task(self._make_sure_of(member))
        await asyncio.shield(member.identifying)

    def _mark_up(self, member: PoolMember) -> None:
        if not member.up and self._watchers:
            logger.info("the engine at %s is up", member.adapter.client.url)
        member.up = member.trusted

    async def close(self) -> None:
        members = self.members
        self.members = []  # so that a request in flight does not retry
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.gather(*self._watchers, return_exceptions=True)
        self._watchers = []
        for member in members:
            member.adapter.client.close()

    async def _connect_all(self) -> list[str]:
        """Connect to every server, and say what is wrong with each that is not up."""
        results = await asyncio.gather(*map(self._connect, self.members), return_exceptions=True)
        problems = []
        for member, result in zip(self.members, results, strict=True):
            if isinstance(result, UnavailableError):
                problems.append(f"{member.adapter.client.url} ({result})")
            elif result is not None:
                raise result
        return problems

    async def _connect(self, member: PoolMember) -> None:
        await startup.connect(member.adapter, self._tokens, self._encode)
        member.trusted = True
        member.checked = True
        self._mark_up(member)

    async def _make_sure_of(self, member: PoolMember) -> None:
        if member.up:
            await self._look_for_change(member)
        if not member.up:  # it was down, or has just been found changed
            await self._identify(member)

    async def _look_for_change(self, member: PoolMember) -> None:
        asked_at = time.monotonic()
        try:
            await member.adapter.ping()
        except ChangedError as error:
            self.mark_down(member, error)
        except UnavailableError:
            return  # the request itself will show what is wrong
        member.asked_at = asked_at

    async def _identify(self, member: PoolMember) -> None:
        try:
            await startup.recognise(member.adapter)
        except SetupError as error:
            _distrust(member, error)
            raise UnavailableError("no engine serves this model any more") from None
        self._mark_up(member)

    async def _watch(self, member: PoolMember) -> None:
        """Notice a loss without waiting for a request. A server that comes back may be another, so it is checked."""
        adapter = member.adapter
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            try:
                if member.checked:
                    await adapter.ping()
                else:
                    await self._connect(member)
                member.complaint = ""
            except BusyError:
                continue
            except UnavailableError as error:
                self.mark_down(member, error)
            except SetupError as error:
                _distrust(member, error)


def _distrust(member: PoolMember, error: SetupError) -> None:
    member.trusted = False
    member.up = False
    member.checked = False
    if str(error) != member.complaint:
        logger.error("%s", error)
    member.complaint = str(error)


def _balance(members: Sequence[PoolMember], affinity: int) -> PoolMember:
    if len(members) == 1 or not affinity:
        return min(members, key=lambda member: member.running)
    mean = (sum(member.running for member in members) + 1) / len(members)
    bound = math.ceil(mean * _LOAD_FACTOR) + _LOAD_SLACK
    with_room = [member for member in members if member.running < bound]
    return max(with_room, key=lambda member: _score(member, affinity))


def _score(member: PoolMember, affinity: int) -> bytes:
    return blake2b(f"{affinity} {member.adapter.client.url}".encode(), digest_size=8).digest()
