"""Whether a token costs more in a long output. Each workload repeats one block, so only the length differs."""

import gc
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from time import process_time

from benchmarks import texts
from benchmarks.parsers.tables import print_table
from descant import Format, Parser, collect, get_format
from descant.core.conversation import Tool
from descant.formats import FORMATS, write_turn
from descant.formats.patterns import split
from descant.formats.writer import stop_marker, write_calls
from tests.support.cases import Tokens
from tests.support.vocabularies import smollm2_folder, vocabulary_of

SHORT, LONG = 1_000, 100_000
PAIRS = 5
TOOLS = [Tool("write", parameters={"type": "object", "properties": {"content": {"type": "string"}}})]
HOLE = "§"
SPACES = " \n\t\n\n   \n"


def workloads(format: Format) -> Iterator[tuple[str, str, str]]:
    """A name, an output with a hole in it, and the block that fills the hole again and again."""
    call = [("write", {"content": f"a{HOLE}z"})]
    text, file = write_turn(format, text=f"a{HOLE}z"), write_turn(format, calls=call)
    markers = re.findall(r"<[^<>]+>|\[[A-Z_]+\]", write_turn(format, reasoning="r", calls=call))
    starts = [marker[:-1].partition(" ")[0] for marker in markers]  # with its attributes, a tag could open a real call
    near = " ".join(starts) + ' [write {"name ``'

    def as_value(block: str) -> str:
        return write_turn(format, calls=[("write", {"content": f"a{HOLE}{block}{HOLE}"})]).split(HOLE)[1]

    code = as_value(texts.code()[20_000:20_600])
    yield "prose", text, texts.prose()[:900]
    yield "a file", file, code
    yield "whitespace in text", text, SPACES
    yield "whitespace in a value", file, as_value(SPACES)
    yield "whitespace after a call", f"{file}{stop_marker(format, after_calls=True)}{HOLE}".replace(HOLE, "", 1), SPACES
    yield "near-markers in text", text, near
    yield "near-markers in a value", file, as_value(near)
    if not format.joiner:
        yield (
            "a file held in reasoning",
            split(format.reasoning[0], "reasoning")[0] + write_calls(format.calls[0], call),
            code,
        )


def cost(format: Format, tokens: Tokens, steps: list[list[int]]) -> float:
    parser, events = Parser(format, TOOLS, tokens=tokens.table), []
    start = process_time()
    for ids in steps:
        events += parser.feed_tokens(ids)
    events += parser.finish()
    seconds = process_time() - start
    reply = collect(events)
    if [call.status for call in reply.tool_calls] not in ([], ["ok"]) or not (reply.content or reply.tool_calls):
        raise AssertionError(f"{format} misread a workload: {str(reply)[:500]}")
    return seconds / len(steps) * 1e6


def paired_costs(short: Callable[[], float], long: Callable[[], float]) -> tuple[float, float]:
    """The pair with the median ratio. Each long run stands between short ones, since the machine's speed drifts."""

    def pair() -> tuple[float, float]:
        before, middle, after = [short() for _ in range(5)], long(), [short() for _ in range(5)]
        return sum(before + after) / 10, middle

    short()
    return sorted((pair() for _ in range(PAIRS)), key=lambda costs: costs[1] / costs[0])[PAIRS // 2]


def measure(format: Format) -> Iterator[tuple[str, float, float]]:
    tokens = Tokens(format, vocabulary_of(smollm2_folder))
    for name, output, block in workloads(format):
        before, after = ([[token] for token in tokens.encode(part)] for part in output.split(HOLE))
        pieces = block if block.isspace() else [block]  # whitespace is at its worst a character at a time
        steps = [[token] for piece in pieces for token in tokens.spell(piece)]
        short, long = (before + steps * (length // len(steps)) + after for length in (SHORT, LONG))
        yield name, *paired_costs(partial(cost, format, tokens, short), partial(cost, format, tokens, long))


def report(only: list[str]) -> None:
    results = defaultdict(list)
    for format in map(get_format, only or FORMATS):
        for name, short, long in measure(format):
            results[name].append((long / short, long, format.name))
        gc.freeze()
    rows = []
    for name, found in results.items():
        ratio, _, format = max(found)
        costs = sorted(long for _, long, _ in found)
        rows.append(
            [name, str(len(found)), f"{costs[len(costs) // 2]:.2f}", f"{costs[-1]:.2f}", f"{ratio:.2f} (`{format}`)"]
        )
    head = ["Workload", "Formats", "Median µs at 100k", "Highest µs at 100k", "Highest ratio"]
    print_table("Cost per token at 100,000 tokens against 1,000", head, rows)
