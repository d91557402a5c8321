"""A thousand streams at once on one worker, wave after wave. Each has an answer of its own, and each is checked."""

import asyncio
import re
from itertools import cycle

from benchmarks import texts
from benchmarks.parsers.tables import print_table
from benchmarks.server.bench import Bench, Server
from benchmarks.server.workload import APIS, Answer, request

STREAMS, WAVES = 1_000, 20
FIRST_WAVE, LATER_WAVES = 400, 40  # characters of reasoning, of text and of a file
CHUNK = 16  # tokens


async def wave(bench: Bench, server: Server, answers: list[Answer], chunk: int) -> int:
    """The server's memory when every stream is all but over."""
    apis = [api for api, _ in zip(cycle(APIS), answers, strict=False)]
    opening = (server.open(api, request(api, f"Do task {number}.")) for number, api in enumerate(apis))
    responses = await asyncio.gather(*opening)
    reading = asyncio.gather(*(response.read() for response in responses))
    generations = [await bench.engine.accept() for _ in answers]
    for generation in generations:
        generation.load(answers[int(re.search(r"Do task (\d+)", generation.prompt_text)[1])].ids(bench.model))
    while running := [generation for generation in generations if len(generation.unsent) > chunk]:
        await server.step(running, chunk)
    memory = server.memory
    await server.step(generations, chunk)
    for api, answer, stream in zip(apis, answers, await reading, strict=True):
        answer.check(api, stream)
    return memory


def answers(count: int, characters: int) -> list[Answer]:
    code = texts.Supply(texts.code())
    return [Answer(*(f"{number} {code.take(characters)}".strip() for _ in range(3))) for number in range(count)]


async def report(bench: Bench) -> None:
    async with bench.descant() as server:
        await wave(bench, server, answers(len(APIS), FIRST_WAVE), CHUNK)
        idle = server.memory
        each = (await wave(bench, server, answers(STREAMS, FIRST_WAVE), 1) - idle) / STREAMS
        later, peaks = answers(STREAMS, LATER_WAVES), {}
        for number in range(2, WAVES + 1):
            peaks[number * STREAMS] = await wave(bench, server, later, CHUNK)
    rows = [["Idle", f"{idle / 1e6:.1f} MB"], [f"Each of {STREAMS:,} open streams", f"{each / 1e3:.0f} kB"]]
    rows += [
        [f"At request {count:,}", f"{peaks[count] / 1e6:.1f} MB"] for count in (2_000, 5_000, 10_000, 15_000, 20_000)
    ]
    print_table(f"Waves of {STREAMS:,} streams, all {STREAMS * WAVES:,} correct", ["Resident memory", ""], rows)
