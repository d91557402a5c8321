"""The threads in which requests are read and prepared."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from descant.core.waits import errand

T = TypeVar("T")

_MOST_AT_WORK = min(32, (os.cpu_count() or 1) + 4)  # as in asyncio's own threads; more would only fight for the GIL
_MOST_THREADS = 2048


class ThreadPool:
    """A thread that waits for a helper process gives up its place, so that requests which need none go ahead."""

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(_MOST_AT_WORK)
        self._ordinary = ThreadPoolExecutor(_MOST_THREADS, "descant-preparing")
        self._large = ThreadPoolExecutor(1, "descant-large")

    async def run(self, work: Callable[[], T], is_wanted: Callable[[], bool]) -> T:
        loop = asyncio.get_running_loop()
        await self._places.acquire()
        has_place = True

        def give_up_place() -> None:
            nonlocal has_place
            if has_place:
                has_place = False
                self._places.release()

        context = errand(is_wanted, on_wait=lambda: loop.call_soon_threadsafe(give_up_place))
        try:
            return await loop.run_in_executor(self._ordinary, context.run, work)
        finally:
            give_up_place()

    async def run_large(self, work: Callable[[], T], is_wanted: Callable[[], bool]) -> T:
        """Large requests take turns, which bounds their memory and leaves the other threads to the rest."""
        return await asyncio.get_running_loop().run_in_executor(self._large, errand(is_wanted).run, work)

    def close(self) -> None:
        self._ordinary.shutdown(wait=False, cancel_futures=True)
        self._large.shutdown()
