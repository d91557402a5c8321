"""The server's CPU for each token that it streams, beside a relay that reads nothing. The two take turns."""

import asyncio
import json
import statistics
from collections import defaultdict
from random import Random

from benchmarks import texts
from benchmarks.parsers.tables import print_table
from benchmarks.server.bench import Bench, Server
from benchmarks.server.workload import APIS, Answer, request

STREAMS = 100
CHARACTERS = 400  # of reasoning, of text and of a file: about 300 tokens together
ROUNDS = {1: 5, 8: 3}  # tokens in a chunk, and how many rounds


async def cost(bench: Bench, server: Server, api: str, answers: list[Answer], chunk: int) -> float:
    """CPU µs a token, from when the engine has accepted every stream to when the last has ended."""
    body = json.dumps({"prompt": [1]}).encode() if api == "relay" else request(api, "Write a.py")
    responses, generations = zip(*[await bench.begin(server, api, body) for _ in answers], strict=True)
    for generation, answer in zip(generations, answers, strict=True):
        generation.load(answer.ids(bench.model))
    sent = [b"".join(generation.unsent) for generation in generations]
    tokens = sum(len(generation.unsent) for generation in generations)
    await server.until_idle()
    start = server.cpu
    *streams, _ = await asyncio.gather(*(response.read() for response in responses), server.play(generations, chunk))
    await server.until_idle()
    seconds = server.cpu - start
    if api != "relay":
        for answer, stream in zip(answers, streams, strict=True):
            answer.check(api, stream)
    elif streams != sent:
        raise AssertionError("the relay changed a stream")
    return seconds / tokens * 1e6


async def report(bench: Bench) -> None:
    chance = Random(0)

    def answer() -> Answer:
        return Answer(
            *(texts.excerpt(text, CHARACTERS, chance) for text in (texts.prose(), texts.prose(), texts.code()))
        )

    costs = defaultdict(list)
    async with bench.descant() as descant, bench.relay() as relay:
        servers = {"relay": relay} | dict.fromkeys(APIS, descant)
        for api, server in servers.items():
            await cost(bench, server, api, [answer() for _ in range(STREAMS // 4)], 8)
        for chunk, rounds in ROUNDS.items():
            for _ in range(rounds):
                for api, server in servers.items():
                    costs[api, chunk].append(await cost(bench, server, api, [answer() for _ in range(STREAMS)], chunk))
    rows = []
    for api, name in ({"relay": "Bare relay"} | APIS).items():
        rows.append([name])
        for chunk in ROUNDS:
            ratios = [ours / theirs for ours, theirs in zip(costs[api, chunk], costs["relay", chunk], strict=True)]
            spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            rows[-1] += [f"{statistics.median(costs[api, chunk]):.1f}", "" if api == "relay" else spread]
    head = ["Server", *(cell for chunk in ROUNDS for cell in (f"{chunk} a chunk", "Ratio to the relay"))]
    print_table(f"{STREAMS} streams, server CPU µs a token", head, rows)
