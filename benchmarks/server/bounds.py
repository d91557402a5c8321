"""The worst request within the limits for each place in docs/bounds.md, beside ten ordinary streams.

A wait is the CPU time that the server spends while one token of each stream passes through it. That includes what its
other threads do meanwhile, so it errs upwards. Each request gets a new server, so that the peak of memory is its own.
To run only some, give words of their names to `python -m benchmarks.server.bounds`.
"""

import asyncio
import json
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from aiohttp import WSMsgType

from benchmarks.parsers.tables import print_table
from benchmarks.server.bench import PATHS, Bench, Server, on_bench
from benchmarks.server.screenshots import smolvlm
from benchmarks.server.workload import qwen, request
from benchmarks.server.worst import IMAGE_LOADS, LOADS, Load

BYSTANDERS = 10
_STEP_SECONDS = 0.005
_STEPS = 20_000
_SETTLING_SECONDS = 0.5


class Cost(NamedTuple):
    size: int  # bytes of the request and of the model's output
    wait: float
    memory: int
    helpers_memory: int


async def _send(server: Server, load: Load, body: bytes, previous_id: str) -> tuple[int, bytes]:
    if load.api == "websocket":
        return await _send_on_socket(server, body)
    if load.api in PATHS:
        response = await server.post(load.api, body)
    else:
        response = await server.get(load.api.format(previous_id))
    return response.status, await response.read()


async def _send_on_socket(server: Server, body: bytes) -> tuple[int, bytes]:
    async with await server.connect("responses") as socket:
        await socket.send_frame(body, WSMsgType.TEXT)
        while True:
            message = await socket.receive_str()
            event = json.loads(message)
            if event["type"] in ("response.completed", "error"):
                return event.get("status", 200), message.encode()


async def _ask(bench: Bench, server: Server, load: Load, body: bytes, ids: list[int], previous_id: str = "") -> bytes:
    async def generate() -> None:
        while True:
            generation = await bench.engine.accept()
            generation.load(ids)
            generation.send()

    generating = asyncio.create_task(generate())
    status, reply = await _send(server, load, body, previous_id)
    generating.cancel()
    if status != load.status:
        raise AssertionError(f"HTTP {status}, and not {load.status}: {reply[:500]!r}")
    return reply


async def _measure(bench: Bench, server: Server, load: Load) -> Cost:
    ids = bench.model.encode(f"{load.reasoning}\n</think>\n\n{load.output}<|im_end|>")
    previous = b""
    previous_id = ""
    fields = {"type": "response.create"} if load.api == "websocket" else {}
    if load.previous:
        previous = json.dumps(load.previous.body).encode()
        previous_id = json.loads(await _ask(bench, server, load.previous, previous, ids))["id"]
        fields["previous_response_id"] = previous_id
        await asyncio.sleep(_SETTLING_SECONDS)
    body = json.dumps(load.body | fields).encode()
    ends = [await bench.begin(server, "chat", request("chat", "Think.")) for _ in range(BYSTANDERS)]
    for _, generation in ends:
        generation.load(bench.model.encode(" so") * _STEPS)

    async def step() -> float:
        start = server.cpu
        for _, generation in ends:
            generation.send(1)
        for response, _ in ends:
            await response.content.readuntil(b'so"}')
        return server.cpu - start

    await step()
    server.forget_peak()
    memory = server.memory
    waits = []
    helpers_memory = 0
    asking = asyncio.create_task(_ask(bench, server, load, body, ids, previous_id))
    while not asking.done():
        waits.append(await step())
        helpers_memory = max(helpers_memory, server.helpers_memory)
        await asyncio.wait([asking], timeout=_STEP_SECONDS)
    await asking
    quiet_since = time.monotonic()
    while time.monotonic() - quiet_since < _SETTLING_SECONDS:  # for what follows the reply, such as its trace
        waits.append(await step())
        before = server.cpu
        await asyncio.sleep(_STEP_SECONDS)
        if server.cpu - before > _STEP_SECONDS / 2:
            quiet_since = time.monotonic()
    for response, _ in ends:
        response.close()
    size = len(previous) + len(body) + len(load.reasoning) + len(load.output)
    return Cost(size, max(waits), server.peak_memory - memory, helpers_memory)


async def _add_rows(rows: list[list[str]], loads: Mapping[str, Callable[[], Load]], bench: Bench) -> None:
    for name, make_load in loads.items():
        load = make_load()
        options = [option.format(folder=bench.folder) for option in load.options]
        async with bench.descant(*options) as server:
            cost = await _measure(bench, server, load)
        figures = (
            cost.size / 1e3,
            cost.wait * 1e3,
            cost.memory / 1e6,
            cost.memory / cost.size,
            cost.helpers_memory / 1e6,
        )
        rows.append([name, str(load.status), *(f"{figure:,.0f}" for figure in figures)])
        print(*rows[-1], sep="  ", file=sys.stderr)


def report(words: Sequence[str] = ()) -> None:
    rows: list[list[str]] = []
    for loads, model_folder in ((LOADS, qwen), (IMAGE_LOADS, smolvlm)):
        chosen = {name: load for name, load in loads.items() if not words or any(word in name for word in words)}
        if chosen:
            on_bench(partial(_add_rows, rows, chosen), model_folder)
    head = ["Request", "Status", "kB", "Longest wait, ms", "Rise in memory, MB", "Times the size", "Helpers, MB"]
    print_table("The worst requests within the limits, beside ten ordinary streams", head, rows)


if __name__ == "__main__":
    report(sys.argv[1:])
