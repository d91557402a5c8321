"""Descant beside its peers, in one process of the peers' environment. The parsers take turns on the same outputs."""

import gc
import logging
import re
import statistics
import sys
from collections.abc import Callable
from time import process_time
from typing import Any, NamedTuple

from benchmarks import texts
from benchmarks.parsers.drivers import Descant, drivers
from benchmarks.parsers.families import FAMILIES, Answer, Family, Turn
from benchmarks.parsers.plot import plot
from benchmarks.parsers.tables import print_table
from benchmarks.peers import ROOT
from descant.parse.decoding import decoding

WARM_UP = 25_000  # tokens of prose, and as many of code: a busy server's first seconds
LIMIT = 2.0  # CPU seconds for one parser on one workload; then it is stopped
LENGTHS = {1_000: 7, 3_000: 3, 10_000: 3, 30_000: 1}  # tokens in a file, and how many files
STRETCH = 500  # tokens between two looks at the clock
COLD = "Descant, cold"


class Cost(NamedTuple):
    microseconds: float
    stopped: bool = False  # the figure is for the tokens that were read in time; later ones cost more
    wrong: bool = False

    def __str__(self) -> str:
        digits = 2 if self.microseconds < 10 else 0
        return f"{'>' * self.stopped}{self.microseconds:.{digits}f}{' (wrong)' * self.wrong}"


Costs = dict[str, Cost]  # by parser


def run(driver: Any, turn: Turn, *, per_request: bool) -> Cost:
    stretches = [driver.steps[start : start + STRETCH] for start in range(0, len(driver.steps), STRETCH)]
    before = process_time()
    driver.start()
    start, done = process_time(), 0
    for stretch in stretches:
        driver.read(stretch, stretch is stretches[-1])
        done, now = done + len(stretch), process_time()
        if now - start > LIMIT and done < len(turn.ids):
            return Cost((now - start) / done * 1e6, stopped=True)
    try:
        wrong = driver.answer() != turn.answer
    except ValueError:  # arguments that are not JSON
        wrong = True
    if wrong and isinstance(driver, Descant):
        raise AssertionError(f"Descant misread {turn.answer}")
    return Cost((now - before if per_request else (now - start) / done) * 1e6, wrong=wrong)


def measure(family: Family, parsers: dict[str, Any], turns: list[Turn], *, per_request: bool = False) -> Costs:
    """The median over the turns."""
    runs: dict[str, list[Cost]] = {name: [] for name in parsers}
    for turn in turns:
        for name, driver in parsers.items():
            if sum(cost.microseconds * (1 if per_request else len(turn.ids)) for cost in runs[name]) < LIMIT * 1e6:
                runs[name].append(run(driver(family, turn), turn, per_request=per_request))
    gc.collect()
    return {
        name: Cost(statistics.median(c[0] for c in costs), any(c[1] for c in costs), any(c[2] for c in costs))
        for name, costs in runs.items()
    }


def sized(family: Family, source: str, answer: Callable[[str], Answer]) -> Callable[[int], Turn]:
    """A maker of turns of about so many tokens, each with text of its own."""
    supply, sample = texts.Supply(source), source[:20_000]
    characters = len(sample) / len(family.turn(answer(sample)).ids)
    return lambda tokens: family.turn(answer(supply.take(int(tokens * characters))))


def measure_family(family: Family) -> dict[Any, Costs]:
    def talk(text: str) -> Answer:
        half = len(text) // 2 if family.vllm[0] else 0
        return Answer(text[:half].strip(), text[half:].strip())

    def write(text: str) -> Answer:
        return Answer(calls=(("write_file", {"path": "a.py", "content": text}),))

    print(f"Measuring {family.name}", file=sys.stderr)
    prose, file, parsers = sized(family, texts.prose(), talk), sized(family, texts.code(), write), drivers(family)
    cities = list(dict.fromkeys(re.findall(r"\b[A-Z][a-z]{4,8}\b", texts.prose())))[:61]
    short = [family.turn(Answer(calls=(("get_weather", {"city": city, "days": n}),))) for n, city in enumerate(cities)]
    measure(family, parsers, [short.pop(), prose(50), file(50)])  # imports, and compiling
    gc.freeze()
    cold = {}
    for workload, turn in (("prose", prose(2000)), (1000, file(1000))):
        decoding(family.tokens, family.format).flows.forget()
        cold[workload] = measure(family, {COLD: Descant}, [turn])
    measure(family, {"Descant": Descant}, [prose(WARM_UP)])
    measure(family, {"Descant": Descant}, [file(WARM_UP)])
    results = {"prose": measure(family, parsers, [prose(2000) for _ in range(5)])}
    results["short"] = measure(family, parsers, short, per_request=True)
    for length, count in LENGTHS.items():
        results[length] = costs = measure(family, parsers, [file(length) for _ in range(count)])
        if length >= 10_000:
            parsers = {name: driver for name, driver in parsers.items() if not costs[name].stopped}
    return {workload: costs | cold.get(workload, {}) for workload, costs in results.items()}


def report(title: str, by_family: dict[str, Costs]) -> None:
    names = list(dict.fromkeys(name for costs in by_family.values() for name in costs))
    rows = [
        [
            f"`{family}`",
            *(str(costs.get(name, "")) for name in names),
            f"1/{costs['vLLM'][0] / costs['Descant'][0]:.1f}",
        ]
        for family, costs in by_family.items()
    ]
    print_table(title, ["Format", *names, "Descant / vLLM"], rows)


def main(only: list[str]) -> None:
    logging.disable(logging.CRITICAL)
    gc.disable()  # the benchmark keeps every delta to check it, which a server does not
    results = {family.name: measure_family(family) for family in FAMILIES if family.name in only or not only}
    titles = {
        "prose": "2,000 tokens of prose, CPU µs a token",
        1_000: "A file of 1,000 tokens, CPU µs a token",
        10_000: "A file of 10,000 tokens, CPU µs a token",
        "short": "A short call with its set-up, CPU µs",
    }
    for workload, title in titles.items():
        report(title, {family: workloads[workload] for family, workloads in results.items()})
    if not only:
        lines = {
            name: [
                [(n, w[n][name].microseconds) for n in LENGTHS if name in w[n] and not w[n][name].stopped]
                for w in results.values()
            ]
            for name in ("SGLang", "vLLM", "Descant")
        }
        (ROOT / "docs" / "cost-by-length.svg").write_text(plot(lines, list(LENGTHS)), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
