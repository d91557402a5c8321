"""A server with its engine, through which a wave of streams is played while its CPU time is counted."""

import asyncio
import json
import os
import signal
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.server.bench import Server
from benchmarks.server.engine import NO_REFUSAL
from benchmarks.server.workload import Answer, request
from descant.check.rules import read_stream

_REST_SECONDS = 3


class Script(NamedTuple):
    messages: list[dict[str, Any]]
    answer: Answer
    ids: list[int]  # of the answer

    @property
    def body(self) -> bytes:
        fields = {"messages": self.messages, "stream_options": {"include_usage": True}}
        return json.dumps(json.loads(request("chat", "")) | fields).encode()


class Cost(NamedTuple):
    """In CPU seconds."""

    token: float  # between a stream's first chunk and its last
    ends: float  # of a request: up to its first chunk, and from its last
    request: float


class Front:
    """Descant, unless a subclass says otherwise."""

    route = "chat"

    def __init__(self, server: Server, engine: Any) -> None:
        self.server = server
        self._engine = engine
        self._at_rest = 0.0  # CPU seconds a second

    async def measure_rest(self) -> None:
        """Find what the server spends on its own timers, which no request is charged for."""
        start = self.server.cpu
        await asyncio.sleep(_REST_SECONDS)
        self._at_rest = (self.server.cpu - start) / _REST_SECONDS

    async def open(self, scripts: list[Script], chunk: int) -> None:
        self._scripts = scripts
        self._chunk = chunk
        self._seconds: Counter[str] = Counter()
        self._streamed = 0
        self._replies = []
        self._events = []
        self.generations = []
        for script in scripts:
            body = self._body(script)
            async with self._counted("ends"):
                self._replies.append(asyncio.create_task(self._reply_to(body)))
                generation = await self._engine.accept()
                generation.load(script.ids, chunk)
                self._events.append(list(generation.unsent))
                await generation.send_chunk()
            self.generations.append(generation)

    async def step(self, *, together: bool) -> bool:
        """Send a chunk to each stream that has more than its last one left. Return False when none has.

        With `together` the server is paused meanwhile, and so finds all the chunks waiting, as under full load.
        """
        running = [generation for generation in self.generations if len(generation.unsent) > 1]
        async with self._counted("tokens"):
            if together:
                os.kill(self.server.pid, signal.SIGSTOP)
            await asyncio.gather(*(generation.send_chunk() for generation in running))
            if together:
                os.kill(self.server.pid, signal.SIGCONT)
        self._streamed += len(running) * self._chunk
        return bool(running)

    async def end(self) -> Cost:
        async with self._counted("ends"):
            await asyncio.gather(*(generation.send_chunk() for generation in self.generations))
            streams = await asyncio.gather(*self._replies)
        for script, events, stream in zip(self._scripts, self._events, streams, strict=True):
            self._check(stream, script.answer, events)
        seconds = self._seconds
        return Cost(seconds["tokens"] / self._streamed, seconds["ends"] / len(streams), seconds.total() / len(streams))

    def _body(self, script: Script) -> bytes:
        return script.body

    def _check(self, stream: bytes, answer: Answer, engines_events: list[Any]) -> None:
        answer.check("chat", stream)

    async def _reply_to(self, body: bytes) -> bytes:
        response = await self.server.open(self.route, body)
        return await response.read()

    @asynccontextmanager
    async def _counted(self, part: str) -> AsyncIterator[None]:
        cpu = self.server.cpu
        clock = time.monotonic()
        yield
        await self._until_idle()
        self._seconds[part] += self.server.cpu - cpu - self._at_rest * (time.monotonic() - clock)

    async def _until_idle(self) -> None:
        """Wait until the server has spent nothing for a millisecond, and none of its threads waits for a core."""
        while True:
            before = self.server.cpu
            await asyncio.sleep(0.001)
            if self.server.cpu == before and not self._can_run():
                return

    def _can_run(self) -> bool:
        with suppress(OSError):  # a thread has just ended
            threads = Path(f"/proc/{self.server.pid}/task").glob("*/stat")
            return any(thread.read_text().rpartition(") ")[2][0] == "R" for thread in threads)
        return True


class SmgFront(Front):
    def _check(self, stream: bytes, answer: Answer, engines_events: list[Any]) -> None:
        """Only what it says counts, and not the whitespace around it or the finer rules of the API."""
        reading = read_stream("chat", stream)
        calls = [(call.name, call.value) for call in reading.calls]
        if (reading.reasoning.strip(), reading.text.strip(), calls) != (answer.reasoning, answer.text, answer.calls):
            raise AssertionError(f"a wrong stream from smg: {str(reading)[:2000]}\nExpected: {str(answer)[:2000]}")


class RelayFront(Front):
    """It writes no prompt and reads no token, so its cost is that of Python's sockets and HTTP alone."""

    route = "relay"

    def _body(self, script: Script) -> bytes:
        return b'{"prompt": [1]}'

    def _check(self, stream: bytes, answer: Answer, engines_events: list[Any]) -> None:
        if stream != NO_REFUSAL + b"".join(engines_events):
            raise AssertionError("the relay changed a stream")
