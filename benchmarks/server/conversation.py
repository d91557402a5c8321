"""The 200th turn of a stored conversation, beside the same turn from a client that sends all of it."""

import json
import statistics
import time
from collections import defaultdict
from random import Random

from benchmarks import texts
from benchmarks.parsers.tables import print_table
from benchmarks.server.bench import Bench, Server
from benchmarks.server.workload import Answer, request

TURNS, ROUNDS = 200, 21
ANSWER = Answer("Let me see.", "Here it is.", "pass")
WAYS = ("Sent whole, with `store: false`", "Sent whole, and stored", "In a conversation")


async def take_turn(bench: Bench, server: Server, body: dict) -> tuple[list[dict], list[int], tuple[float, float]]:
    """The reply's items, the prompt's ids, and the seconds of CPU and by the clock."""
    data, ids = json.dumps(body).encode(), ANSWER.ids(bench.model)
    cpu, clock = server.cpu, time.perf_counter()
    response, generation = await bench.begin(server, "responses", data)
    generation.load(ids)
    generation.send()
    stream = await response.read()
    waited = time.perf_counter() - clock
    await server.until_idle()
    cost = server.cpu - cpu, waited
    ANSWER.check("responses", stream)
    last_event = json.loads(stream.rpartition(b"\ndata: ")[2])
    return last_event["response"]["output"], json.loads(generation.prompt), cost


async def report(bench: Bench) -> None:
    chance, costs = Random(0), defaultdict(list)
    base = json.loads(request("responses", ""))
    async with bench.descant() as server:
        conversation = await (await server.open("conversations", b"{}")).json()
        history, results = [], []
        for turn in range(TURNS + ROUNDS // 2):
            new = [*results, {"role": "user", "content": texts.excerpt(texts.prose(), 400, chance)}]
            whole = base | {"input": history + new}
            bodies = [whole | {"store": False}, whole, base | {"input": new, "conversation": conversation["id"]}]
            ways = list(zip(WAYS, bodies, strict=True))
            measured = turn >= TURNS - 1 - ROUNDS // 2
            # Whichever goes first pays for encoding the new text, so they take turns at that.
            ways = chance.sample(ways, len(ways)) if measured else ways[-1:]
            done = {way: await take_turn(bench, server, body) for way, body in ways}
            output, prompt, _ = done[WAYS[-1]]
            for way, (_, ids, cost) in done.items():
                if ids != prompt:
                    raise AssertionError(f"{way}: the prompt differs in turn {turn}")
                costs[way].append(cost)
            history += new + output
            results = [{"type": "function_call_output", "call_id": output[-1]["call_id"], "output": "Written."}]
    medians = {way: list(map(statistics.median, zip(*costs[way][-ROUNDS:], strict=True))) for way in WAYS}
    rows = [
        [
            way,
            *(
                f"{own * 1000:.1f} ms ({own / least:.2f})"
                for own, least in zip(medians[way], medians[WAYS[0]], strict=True)
            ),
        ]
        for way in WAYS
    ]
    title = f"Turn {TURNS} of a conversation that ends with {len(history):,} items and {len(prompt):,} tokens"
    print_table(title, ["Request", "Server's CPU", "Time to the last event"], rows)
