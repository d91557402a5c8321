"""Finds a LoRA adapter that was loaded a moment ago, so that the base model does not answer under its name."""

import asyncio
from collections.abc import Sequence

from descant.engines.http.adapter import Adapter
from descant.engines.http.failures import UnavailableError
from descant.errors import SetupError

_PATIENCE_SECONDS = 5
_MOST_NAMES_KEPT = 1024


class NewAdapters:
    """A server that can load adapters is asked about an unknown name every time, and any other the first time."""

    def __init__(self) -> None:
        self._asked_about: set[int] = set()  # hashes, since clients choose the names

    async def look_for(self, name: str, servers: Sequence[Adapter]) -> None:
        if not name or any(_knows(server, name) for server in servers):
            return
        likely = [server for server in servers if _may_have_loaded(server, name)]
        is_new = hash(name) not in self._asked_about
        to_ask = [server for server in servers if server.lists_adapters] if is_new else likely
        if not to_ask:
            return

        answered = await asyncio.gather(*map(_list_again, to_ask))
        if not any(answered):
            if likely:
                raise UnavailableError("the engine does not list its adapters now, and the model may be one of them")
            return
        if len(self._asked_about) >= _MOST_NAMES_KEPT:
            self._asked_about.clear()
        self._asked_about.add(hash(name))


def _knows(server: Adapter, name: str) -> bool:
    return name in (server.served_name, server.model) or server.adapter_meant_by(name) in server.adapters


def _may_have_loaded(server: Adapter, name: str) -> bool:
    return server.loads_adapters or bool(server.adapters) or server.adapter_meant_by(name) is not None


async def _list_again(server: Adapter) -> bool:
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            await server.list_adapters()
    except (SetupError, UnavailableError, TimeoutError):
        return False
    return True
