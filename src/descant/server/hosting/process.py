"""A server as a process: it stops on a signal, and can spread over several workers."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TypeAlias

from prometheus_client.multiprocess import mark_process_dead

from descant.errors import DescantError, SetupError
from descant.server.hosting import memory
from descant.server.hosting.listener import bind, run_loop, serve, url_of
from descant.server.hosting.open_files import allow_enough_files
from descant.server.metrics import SHARED_FOLDER_VARIABLE
from descant.server.plan import Plan
from descant.server.service import Service
from descant.server.ticket import as_reported

logger = logging.getLogger("descant")

# Runs in each worker on each reload. So it, and the plan, must be something that pickle can carry there.
ReadPlan: TypeAlias = Callable[[], Plan]

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_RELOAD = getattr(signal, "SIGHUP", None)  # Windows has none
_RETRY_SECONDS = 1
# While a thread prepares a long prompt, the event loop waits this long for the interpreter after each system call.
_SWITCH_SECONDS = 0.0002


def serve_until_signal(read_plan: ReadPlan, workers: int, set_up: Callable[[], object], *, reloads: bool) -> None:
    """With `reloads`, SIGHUP reads the plan again. Without, it ends the process as usual.

    `set_up` runs first in every process.
    """
    set_up()
    plan = read_plan()
    settings = plan.settings
    allow_enough_files(settings.limits)
    if reloads:
        _on_reload(lambda: None)  # until the server is up
    with bind(settings) as listener:

        def announce() -> None:
            logger.info("serving on %s/v1", url_of(listener))

        if workers == 1:
            _work(plan, read_plan if reloads else None, listener, announce, lambda _: None)
            return
        with tempfile.TemporaryDirectory(prefix="descant-metrics-") as folder:
            os.environ[SHARED_FOLDER_VARIABLE] = folder
            _Supervisor(plan, read_plan if reloads else None, set_up, listener).run(workers, announce)


def _on_reload(handler: Callable[[], object]) -> None:
    if _RELOAD:
        signal.signal(_RELOAD, lambda *_: handler())


def _work(
    plan: Plan,
    read_plan: ReadPlan | None,
    listener: socket.socket,
    on_ready: Callable[[], object],
    on_reloaded: Callable[[Plan], object],
) -> None:
    async def main() -> None:
        loop = asyncio.get_running_loop()
        stop = asyncio.Event()
        changed = asyncio.Event()
        chores = []

        def signalled(*_: object) -> None:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait for streams
            loop.call_soon_threadsafe(stop.set)

        def ready(service: Service) -> None:
            for number in _SIGNALS:
                signal.signal(number, signalled)
            if read_plan:
                chores.append(asyncio.create_task(_reload_on(changed, service, read_plan, on_reloaded)))
            memory.settle(service.fleet)
            sys.setswitchinterval(_SWITCH_SECONDS)
            on_ready()

        if read_plan:
            _on_reload(lambda: loop.call_soon_threadsafe(changed.set))
        await serve(plan, listener, on_ready=ready, stop=stop)

    run_loop(main())


async def _reload_on(
    changed: asyncio.Event, service: Service, read_plan: ReadPlan, on_reloaded: Callable[[Plan], object]
) -> None:
    while await changed.wait():
        changed.clear()
        try:
            plan = read_plan()
            await service.reload(plan)
        except Exception as error:
            logger.error("the configuration was not reloaded, and the old one stays in force: %s", as_reported(error))
        else:
            on_reloaded(plan)
            await asyncio.to_thread(memory.shrink, service.fleet)
            logger.info("the configuration was reloaded")


def _worker(
    plan: Plan, read_plan: ReadPlan | None, set_up: Callable[[], object], listener: socket.socket, parent: Connection
) -> None:
    """Serve, and tell the supervisor that this worker is ready (None) or why it cannot start, and of each new plan."""

    def end_with_parent() -> None:
        wait([parent])  # the supervisor sends nothing, so this is its death
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=end_with_parent, daemon=True).start()
    set_up()
    try:
        _work(plan, read_plan, listener, lambda: parent.send(None), parent.send)
    except DescantError as error:
        parent.send(str(error))
    except KeyboardInterrupt:
        pass


def _report_from(worker: Connection) -> Plan | str | None:
    try:
        report: Plan | str | None = worker.recv()
    except (EOFError, OSError):
        return "its process ended"
    return report


class _Supervisor:
    """Workers share one listening socket. All must start; from then on, one that dies is replaced."""

    def __init__(
        self, plan: Plan, read_plan: ReadPlan | None, set_up: Callable[[], object], listener: socket.socket
    ) -> None:
        self._plan = plan  # that is in force. A new worker gets this, whatever the file says by now.
        self._arguments = (read_plan, set_up, listener)
        self._reloads = read_plan is not None
        self._listener = listener
        self._workers: dict[Connection, BaseProcess] = {}

    def run(self, count: int, on_ready: Callable[[], object]) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with suppress(KeyboardInterrupt):
                for _ in range(count):
                    self._spawn()
                self._await_start()
                if self._reloads:
                    _on_reload(self._pass_on_reload)
                on_ready()
                while True:
                    self._replace_the_dead()
        finally:
            self._stop()

    def _pass_on_reload(self) -> None:
        for worker in self._workers.values():
            if worker.pid and _RELOAD:
                os.kill(worker.pid, _RELOAD)

    def _spawn(self) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        with theirs:
            worker = context.Process(target=_worker, args=(self._plan, *self._arguments, theirs))
            worker.start()
        self._workers[ours] = worker

    def _await_start(self) -> None:
        starting = set(self._workers)
        while starting:
            for pipe in starting.intersection(wait(starting)):
                problem = _report_from(pipe)
                if problem:
                    raise SetupError(f"a worker cannot start: {problem}")
                starting.remove(pipe)

    def _replace_the_dead(self) -> None:
        for pipe in set(self._workers).intersection(wait(self._workers)):
            report = _report_from(pipe)
            if isinstance(report, Plan):
                self._plan = report
            elif report:
                worker = self._workers.pop(pipe)
                worker.join()
                pipe.close()
                mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]
                logger.error("worker %s, status %s: %s; starting another", worker.pid, worker.exitcode, report)
                time.sleep(_RETRY_SECONDS)
                self._spawn()

    def _stop(self) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        self._listener.close()
        for worker in self._workers.values():
            worker.terminate()
        for worker in self._workers.values():
            worker.join()
