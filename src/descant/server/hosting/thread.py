"""A real server inside another program, such as a test."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any

from descant.engines import Engine
from descant.model import Model
from descant.server.app import library_settings
from descant.server.hosting.listener import bind, run_loop, serve, url_of
from descant.server.plan import plan_for


@contextmanager
def serving(model: Model, engine: Engine, **options: Any) -> Iterator[str]:
    """Serve from a thread for the length of a `with` block, which gets the root URL.

    `options` are fields of `Settings`. Unless they say otherwise, the server takes a free port and writes no file.
    """
    settings = library_settings(options)
    ready: Future[Callable[[], object]] = Future()

    async def main() -> None:
        loop = asyncio.get_running_loop()
        stop = asyncio.Event()

        def on_ready(_: object) -> None:
            ready.set_result(lambda: loop.call_soon_threadsafe(stop.set))

        await serve(plan_for(model, engine, settings), listener, on_ready=on_ready, stop=stop)

    with bind(settings) as listener, ThreadPoolExecutor(1, "descant") as thread:
        url = url_of(listener)
        ended = thread.submit(run_loop, main())
        try:
            wait([ready, ended], return_when=FIRST_COMPLETED)  # type: ignore[arg-type]
            if ready.done():
                yield url
        finally:
            ready.add_done_callback(lambda future: _stop(future.result()))
        ended.result()


def _stop(stop: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # the loop has already ended, and `ended` says why
        stop()
