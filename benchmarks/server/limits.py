"""Whether time and memory grow linearly below the limits, and what a refusal costs past them.

Each request gets a new server, so that nothing is cached and the peak of memory is the request's own.
"""

import asyncio
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.parsers.tables import print_table
from benchmarks.server.bench import Bench, Server
from descant.check import read_reply
from descant.formats import write_turn
from tests.server.outsized import PLACES, SCHEMAS, asking, holding, many_tools, many_turns, prose


class Load(NamedTuple):
    body: dict[str, Any]
    held: str = ""  # the value of a call that the model makes; without one it just answers


class Cost(NamedTuple):
    status: int
    milliseconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.milliseconds:,.0f} ms, {self.megabytes:,.0f} MB"


GROWING: dict[str, tuple[int, Callable[[int], Load]]] = {
    "Characters in a message": (60_000, lambda size: Load(asking(prose(size)))),
    "Turns of a tool loop": (100, lambda count: Load(many_turns(count))),
    "Tools": (40, lambda count: Load(many_tools(count))),
    "Strict tools": (40, lambda count: Load(many_tools(count, strict=True))),
    "Characters held in a strict call": (60_000, lambda size: Load(many_tools(1, strict=True), prose(size))),
}
REFUSED: dict[str, Callable[[], dict[str, Any]]] = {
    "A body of 64 MiB": lambda: asking("a" * (64 << 20)),
    "A prompt of 30 MiB": lambda: asking(prose(30 << 20)),
    "JSON nested 500 deep": lambda: asking(metadata=json.loads("[" * 500 + "]" * 500)),
    "10,000,000 values": lambda: asking(metadata=[0] * 10_000_000),
    "10,000 tools": lambda: many_tools(10_000),
    "A strict schema with 100,000 references": lambda: PLACES["strict_tool"](
        holding({"anyOf": [{"$ref": "#"}] * 100_000})
    ),
}


async def ask(bench: Bench, server: Server, load: Load) -> Cost:
    calls = [("tool_0", {"field_0_0": load.held})] if load.held else []
    output = write_turn(bench.model.format, reasoning="Hm.", text="So.", calls=calls).removeprefix("<think>\n")
    body, ids = json.dumps(load.body).encode(), bench.model.encode(output + "<|im_end|>")

    async def generate() -> None:
        generation = await bench.engine.accept()
        generation.load(ids)
        generation.send()

    generating = asyncio.create_task(generate())
    server.forget_peak()
    memory, start = server.memory, server.cpu
    response = await server.post("chat", body)
    reply = await response.read()
    await server.until_idle()
    cost = Cost(response.status, (server.cpu - start) * 1e3, (server.peak_memory - memory) / 1e6)
    generating.cancel()
    if response.status == 200:
        reading = read_reply("chat", reply)
        if (reading.text, [(call.name, call.value) for call in reading.calls]) != ("So.", calls):
            raise AssertionError(f"a wrong reply: {reply[:500]!r}")
    return cost


async def alone(bench: Bench, load: Load, *, served: bool | None) -> Cost:
    async with bench.descant() as server:
        await ask(bench, server, Load(many_tools(1, strict=True), "warm"))
        cost = await ask(bench, server, load)
    if cost.status >= 500 or served not in (None, cost.status == 200):
        raise AssertionError(f"HTTP {cost.status} for {str(load.body)[:200]}")
    return cost


async def report(bench: Bench) -> None:
    rows = []
    for name, (size, load) in GROWING.items():
        usual, tenfold = [await alone(bench, load(size * times), served=True) for times in (1, 10)]
        rows.append([name, f"{size:,}", str(usual), str(tenfold), f"{tenfold.milliseconds / usual.milliseconds:.1f}"])
    head = ["What grows", "Usual size", "Its cost", "At ten times that", "Ratio of CPU"]
    print_table("Below the limits: the server's CPU, and the rise in its peak memory", head, rows)

    costs = {name: await alone(bench, Load(body()), served=False) for name, body in REFUSED.items()}
    awkward = {name: await alone(bench, Load(PLACES["strict_tool"](s)), served=None) for name, s in SCHEMAS.items()}
    worst = max(awkward, key=lambda name: awkward[name].milliseconds)
    costs[f"The dearest of {len(awkward)} awkward strict schemas (`{worst}`)"] = awkward[worst]
    rows = [[name, str(cost.status), str(cost)] for name, cost in costs.items()]
    print_table("Past the limits", ["Request", "Status", "Cost"], rows)
