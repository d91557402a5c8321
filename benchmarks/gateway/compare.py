"""The same requests and the same token ids go through Descant and smg, which take turns at every step.

Each speaks its own protocol to a stand-in for vLLM: Descant HTTP with JSON events, and smg gRPC. A relay
takes its turns too, and shows how much of the cost is spent before any token is read.
"""

import asyncio
import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

from benchmarks import texts
from benchmarks.gateway.front import Cost, Front, RelayFront, Script, SmgFront
from benchmarks.gateway.smg import GrpcEngine, tuned_smg
from benchmarks.parsers.tables import print_table
from benchmarks.server.bench import Bench, on_bench
from benchmarks.server.workload import Answer
from descant import Model

STREAMS = 32
ROUNDS = 3  # after a wave that warms up
CHARACTERS = 400  # of reasoning, of text and of a file: about 300 tokens together
LONG_TURNS = 30  # of about 1,000 tokens each


class Wave(NamedTuple):
    name: str
    scripts: list[Script]
    chunk: int = 8
    together: bool = False


class Author:
    """Writes conversations and answers, each from other excerpts."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._chance = Random(0)

    def scripts(self, *, turns: int = 0, file: int = CHARACTERS) -> list[Script]:
        return [self._script(turns, file) for _ in range(STREAMS)]

    def continued(self, scripts: list[Script]) -> list[Script]:
        return [script._replace(messages=script.messages + self._turn()) for script in scripts]

    def _script(self, turns: int, file: int) -> Script:
        messages = [{"role": "user", "content": self._prose(100)}]
        for _ in range(turns):
            messages += self._turn()
        answer = Answer(self._prose(CHARACTERS), self._prose(CHARACTERS), f"# a.py\n{self._code(file)}\n# end")
        return Script(messages, answer, answer.ids(self._model))

    def _turn(self) -> list[dict[str, Any]]:
        call_id = f"call_{self._chance.getrandbits(64):x}"
        function = {"name": "search", "arguments": json.dumps({"query": call_id})}
        call = {"id": call_id, "type": "function", "function": function}
        return [
            {"role": "assistant", "content": self._prose(100), "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": self._code(4000)},
        ]

    def _prose(self, characters: int) -> str:
        return texts.excerpt(texts.prose(), characters, self._chance)

    def _code(self, characters: int) -> str:
        return texts.excerpt(texts.code(), characters, self._chance)


def waves(author: Author) -> Iterator[Wave]:
    yield Wave("1 token a chunk", author.scripts(), chunk=1)
    yield Wave("1 token a chunk, arriving together", author.scripts(), chunk=1, together=True)
    yield Wave("8 tokens a chunk", author.scripts())
    yield Wave("8 tokens a chunk, arriving together", author.scripts(), together=True)
    yield Wave("A file of 16 kB", author.scripts(file=16_000))
    long = author.scripts(turns=LONG_TURNS)
    yield Wave("30,000 new tokens of prompt", long)
    yield Wave("A further turn on them", author.continued(long))


async def play(fronts: list[Front], wave: Wave) -> list[Cost]:
    for front in fronts:
        await front.open(wave.scripts, wave.chunk)
    _check_prompts(*fronts[:2])
    while all([await front.step(together=wave.together) for front in fronts]):
        pass
    return [await front.end() for front in fronts]


async def report(bench: Bench) -> None:
    author = Author(bench.model)
    grpc_engine = GrpcEngine(bench.folder, bench.model.tokens)
    rounds = defaultdict(list)
    async with bench.descant() as descant, tuned_smg(grpc_engine) as smg, bench.relay() as relay:
        fronts = [Front(descant, bench.engine), SmgFront(smg, grpc_engine), RelayFront(relay, bench.engine)]
        await asyncio.sleep(10)  # smg gives back the memory of its start only after some seconds
        await asyncio.gather(*(front.measure_rest() for front in fronts))
        memory = [["Idle", _megabytes(descant.memory, smg.memory)]]
        await play(fronts, Wave("", author.scripts()))
        for _ in range(ROUNDS):
            for wave in waves(author):
                rounds[wave.name].append(await play(fronts, wave))
        memory.append(["After all the workloads", _megabytes(descant.memory, smg.memory)])
    rows = []
    for name, costs in rounds.items():
        ours = [(descant, smg) for descant, smg, _ in costs]
        bare = [(relay, smg) for _, smg, relay in costs]
        cells = [_cell(ours, "token", 1e6), _cell(ours, "ends", 1e3), _cell(ours, "request", 1e3)]
        rows.append([name, *cells, _cell(bare, "token", 1e6)])
    title = f"{STREAMS} streams, server CPU: Descant / tuned smg (the median and range of the ratio)"
    head = ["Workload", "µs a token", "ms to open and end", "ms a whole request", "µs a token, the relay / smg"]
    print_table(title, head, rows)
    print_table("Resident memory", ["When", "MB, Descant / tuned smg"], memory)


def _check_prompts(descant: Front, smg: Front) -> None:
    for ours, theirs in zip(descant.generations, smg.generations, strict=True):
        if ours.prompt_ids != theirs.prompt_ids:
            raise AssertionError("Descant and smg wrote different prompts")


def _cell(rounds: list[tuple[Cost, Cost]], field: str, scale: float) -> str:
    pairs = [[getattr(cost, field) * scale for cost in pair] for pair in rounds]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    ratios = sorted(our / their for our, their in pairs)
    return f"{ours:.1f} / {theirs:.1f} ({statistics.median(ratios):.2f}; {ratios[0]:.2f} to {ratios[-1]:.2f})"


def _megabytes(ours: int, theirs: int) -> str:
    return f"{ours / 1e6:.0f} / {theirs / 1e6:.0f} ({ours / theirs:.2f})"


if __name__ == "__main__":
    on_bench(report)
