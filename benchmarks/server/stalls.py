"""How long tokens wait in the server while it takes in a long conversation. This alone is measured by the clock."""

import asyncio
import json
import statistics
from collections import defaultdict
from collections.abc import Awaitable
from time import perf_counter

from benchmarks.agent import Agent
from benchmarks.parsers.tables import print_table
from benchmarks.server.bench import Bench, Server
from benchmarks.server.workload import WRITE_FILE, Answer, request

BYSTANDERS, TOKENS = 10, 100_000
CONVERSATIONS, TURNS = 3, 5
ANSWER = Answer("Let me see.", "Here it is.", "pass")


async def longest_wait(bench: Bench, server: Server, work: Awaitable[object]) -> tuple[float, float]:
    """The longest that a step of other streams took to reach their clients during `work`, and how long that took."""
    ends = [await bench.begin(server, "chat", request("chat", "Think.")) for _ in range(BYSTANDERS)]
    word, streams, waits = bench.model.encode(" so"), [], []
    for response, generation in ends:
        generation.load(word * 5_000)
        generation.send(1)
        streams.append(response.content)
        await response.content.readuntil(b'so"}')
    start, working = perf_counter(), asyncio.ensure_future(work)
    while not working.done():
        sent = perf_counter()
        for _, generation in ends:
            generation.send(1)
        for stream in streams:
            await stream.readuntil(b'" so"}')
        waits.append(perf_counter() - sent)
        await asyncio.wait([working], timeout=0.002)
    seconds = perf_counter() - start
    await working
    for response, _ in ends:
        response.close()
    return max(waits), seconds


async def turn(bench: Bench, server: Server, agent: Agent) -> tuple[float, float]:
    body = json.dumps({"model": "m", "stream": True, "messages": agent.messages, "tools": agent.tools}).encode()
    ids, results = ANSWER.ids(bench.model), []

    async def ask() -> None:
        response, generation = await bench.begin(server, "chat", body)
        generation.load(ids)
        generation.send()
        results.extend([generation.prompt, await response.read()])

    figures = await longest_wait(bench, server, ask())
    prompt, stream = results
    ANSWER.check("chat", stream)
    if json.loads(prompt) != bench.model.render(agent.messages, agent.tools).token_ids:
        raise AssertionError("the engine got a wrong prompt")
    return figures


async def report(bench: Bench) -> None:
    results = defaultdict(list)
    async with bench.descant() as server:
        for seed in range(CONVERSATIONS):
            agent = Agent(seed)
            agent.tools[-1] = WRITE_FILE  # a call of a tool that is not offered would get a second try
            while len(bench.model.render(agent.messages, agent.tools).token_ids) < TOKENS:
                agent.take_turn()
            results["Takes in the whole conversation, unseen"].append(await turn(bench, server, agent))
            for _ in range(TURNS):
                agent.take_turn()
                results["Takes a further turn"].append(await turn(bench, server, agent))
                results["Does nothing else"].append(await longest_wait(bench, server, asyncio.sleep(0.05)))
    rows = []
    for name, found in results.items():
        waits, seconds = zip(*found, strict=True)
        rows.append(
            [name, *(f"{s * 1e3:.1f}" for s in (statistics.median(seconds), statistics.median(waits), max(waits)))]
        )
    head = ["While the server", "For", "Longest wait, median", "Longest wait, worst"]
    print_table(f"Other streams beside a conversation of {TOKENS:,} tokens, ms by the clock", head, rows)
