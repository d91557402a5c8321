"""Twenty models on one vocabulary beside one: the server's memory, and its CPU for a token."""

import json
import shutil
import statistics
from contextlib import AsyncExitStack

from benchmarks.parsers.tables import print_table
from benchmarks.server.bench import Bench, Server
from benchmarks.server.workload import request

MODELS, STREAMS, TOKENS, ROUNDS = 20, 20, 100, 7


def config_for(bench: Bench, count: int) -> str:
    """Each model has a folder of its own, as fine-tunes of one model do."""
    tables = []
    for number in range(count):
        folder = bench.folder / f"model-{number}"
        folder.mkdir(exist_ok=True)
        for file in [*bench.folder.glob("*.json"), *bench.folder.glob("*.jinja")]:
            shutil.copy(file, folder)
        tables.append(f'[models.m{number}]\nmodel = "{folder}"\nengine = "vllm"\n')
    path = bench.folder / f"{count}.toml"
    path.write_text("\n".join(tables))
    return str(path)


async def cpu_for_a_token(bench: Bench, server: Server, count: int) -> float:
    body = json.loads(request("chat", "Think."))
    bodies = [json.dumps(body | {"model": f"m{number % count}"}).encode() for number in range(STREAMS)]
    ends = [await bench.begin(server, "chat", each) for each in bodies]
    generations = [generation for _, generation in ends]
    for generation in generations:
        generation.load(bench.model.encode(" so") * (TOKENS + 2))
    await server.step(generations, 1)
    before = server.cpu
    for _ in range(TOKENS):
        await server.step(generations, 1)
    seconds = server.cpu - before
    for response, generation in ends:
        generation.send()
        await response.read()
    return seconds / STREAMS / TOKENS


async def report(bench: Bench) -> None:
    async with AsyncExitStack() as stack:
        servers = {
            count: await stack.enter_async_context(bench.fleet(config_for(bench, count))) for count in (1, MODELS)
        }
        rounds = [[await cpu_for_a_token(bench, servers[count], count) for count in servers] for _ in range(ROUNDS)]
        one, many = (server.memory / 1e6 for server in servers.values())
    alone, together = (statistics.median(column) * 1e6 for column in zip(*rounds, strict=True))
    ratio = statistics.median(second / first for first, second in rounds)
    rows = [
        ["Memory, once every model has served", f"{one:.0f} MB", f"{many:.0f} MB", f"{many / one:.2f}"],
        ["CPU for a token", f"{alone:.0f} µs", f"{together:.0f} µs", f"{ratio:.2f}"],
    ]
    print_table("Models that share a vocabulary", ["", "One model", f"{MODELS} models", "Ratio"], rows)
