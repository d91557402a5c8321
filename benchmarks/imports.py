"""What importing costs, each time in a new process of the peers' environment."""

import statistics

from benchmarks import peers
from benchmarks.parsers.tables import print_table

RUNS = 3


def seconds(statement: str) -> float:
    script = f"import time; start = time.process_time(); {statement}; print(time.process_time() - start)"
    runs = [float(peers.run("-c", script, capture=True)) for _ in range(1 + RUNS)]
    return statistics.median(runs[1:])  # the first run compiles


def report() -> None:
    statements = ("import descant", "from descant import Parser", "import vllm.parser.parser_manager")
    times = [seconds(statement) for statement in statements]
    rows = [
        [f"`{statement}`", f"{time * 1e3:,.0f}", f"1/{times[-1] / time:,.0f}" if time != times[-1] else ""]
        for statement, time in zip(statements, times, strict=True)
    ]
    print_table("Importing", ["Statement", "CPU ms", "Ratio to vLLM's"], rows)
