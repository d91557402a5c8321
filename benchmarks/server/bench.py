"""The test bench. This process is the engine and every client; the server between them is measured from outside."""

import asyncio
import ctypes
import gc
import io
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import uvloop

from benchmarks.peers import ROOT
from benchmarks.server.engine import Engine, Generation
from benchmarks.server.workload import qwen
from descant import Model

PATHS = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
    "count_tokens": "/v1/messages/count_tokens",
    "input_tokens": "/v1/responses/input_tokens",
    "tokenize": "/tokenize",
    "detokenize": "/detokenize",
    "conversations": "/v1/conversations",
    "relay": "/v1/completions",
}
_TIME_LIMIT = 900  # seconds, so that a lost request ends the run


class Server:
    def __init__(self, pid: int, url: str, session: aiohttp.ClientSession) -> None:
        self.pid, self._url, self._session = pid, url, session
        self._clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(self._clock))

    @property
    def cpu(self) -> float:
        """Seconds, in all its threads and in the kernel."""
        return time.clock_gettime(self._clock.value)

    @property
    def memory(self) -> int:
        """Resident bytes."""
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * resource.getpagesize()

    @property
    def peak_memory(self) -> int:
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) * 1024

    @property
    def helpers_memory(self) -> int:
        """The resident bytes of its helper processes."""
        pages = 0
        for children in Path(f"/proc/{self.pid}/task").glob("*/children"):
            with suppress(OSError):  # a thread or a child has just ended
                for child in children.read_text().split():
                    if b"descant.core.apart" in Path(f"/proc/{child}/cmdline").read_bytes():  # not one half started
                        pages += int(Path(f"/proc/{child}/statm").read_text().split()[1])
        return pages * resource.getpagesize()

    def forget_peak(self) -> None:
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")

    async def until_idle(self) -> None:
        """Until its event loop sleeps, and so has read all that was sent to it."""
        await asyncio.sleep(0.001)
        while Path(f"/proc/{self.pid}/stat").read_text().rpartition(") ")[2][0] != "S":
            await asyncio.sleep(0.001)

    async def post(self, api: str, body: bytes) -> aiohttp.ClientResponse:
        return await self._session.post(self._url + PATHS[api], data=io.BytesIO(body) if len(body) > 1 << 20 else body)

    async def get(self, path: str) -> aiohttp.ClientResponse:
        return await self._session.get(self._url + path)

    async def connect(self, api: str) -> aiohttp.ClientWebSocketResponse:
        return await self._session.ws_connect(self._url + PATHS[api])

    async def open(self, api: str, body: bytes) -> aiohttp.ClientResponse:
        response = await self.post(api, body)
        if response.status != 200:
            raise AssertionError(f"HTTP {response.status}: {await response.text()}")
        return response

    async def step(self, generations: Sequence[Generation], tokens: int) -> None:
        """A chunk for every stream, as a GPU gives. No step overtakes the last, so chunks never merge."""
        for generation in generations:
            generation.send(tokens)
        await self.until_idle()


@dataclass
class Bench:
    folder: Path
    model: Model
    engine: Engine
    engine_url: str

    def descant(self, *options: str) -> AbstractAsyncContextManager[Server]:
        """With every default, the request log and the SQLite store included."""
        return self._server("descant", "serve", str(self.folder), "--engine", "vllm", "--port", "0", *options)

    def fleet(self, config: str) -> AbstractAsyncContextManager[Server]:
        return self._server("descant", "serve", "--config", config, "--port", "0")

    def relay(self) -> AbstractAsyncContextManager[Server]:
        return self._server("benchmarks.server.relay")

    async def begin(self, server: Server, api: str, body: bytes) -> tuple[aiohttp.ClientResponse, Generation]:
        """Both ends of one request. Only one may be on its way at a time."""
        return await asyncio.gather(server.open(api, body), self.engine.accept())

    @asynccontextmanager
    async def _server(self, module: str, *arguments: str) -> AsyncIterator[Server]:
        command = [sys.executable, "-m", module, *arguments, "--engine-url", self.engine_url]
        variables = {name: value for name, value in os.environ.items() if not name.startswith("DESCANT_")}
        variables["XDG_STATE_HOME"] = str(self.folder)
        log = self.folder / f"{module}-{time.monotonic_ns()}.log"
        with log.open("w") as output:
            process = subprocess.Popen(command, cwd=ROOT, env=variables, stdout=output, stderr=output)
        try:
            while not (found := re.search(r"serving on (http://[\d.:]+)", log.read_text())):
                if process.poll() is not None:
                    raise RuntimeError(f"{module} did not start:\n{log.read_text()}")
                await asyncio.sleep(0.05)
            connector, headers = aiohttp.TCPConnector(limit=0), {"content-type": "application/json"}
            async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
                yield Server(process.pid, found[1], session)
        finally:
            process.kill()
            process.wait()


def on_bench(benchmark: Callable[[Bench], Awaitable[None]], model_folder=qwen) -> None:
    async def main(folder: Path, model: Model) -> None:
        engine = Engine(model)
        listener = await asyncio.start_server(engine.serve, "127.0.0.1", 0, backlog=4096)
        try:
            async with asyncio.timeout(_TIME_LIMIT):
                await benchmark(
                    Bench(folder, model, engine, f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}")
                )
        finally:
            listener.close()

    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with model_folder() as folder:
        model = Model.load(folder)
        gc.freeze()
        uvloop.run(main(folder, model))
