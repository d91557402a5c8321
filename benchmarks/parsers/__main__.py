"""What parsing costs, in CPU time, as Markdown tables.

    python -m benchmarks.parsers [peers] [growth] [imports] [--format NAME]...

peers    beside vLLM, SGLang and openai-harmony in one process; also writes docs/cost-by-length.svg
growth   Descant's cost per token at 100,000 tokens against 1,000, in every format
imports  `import descant` against importing vLLM's parser

The peers are installed from PyPI into .venv-peers on first use.
"""

import argparse
import statistics

from benchmarks.parsers import environment, growth
from benchmarks.parsers.tables import print_table

PARTS = ("peers", "growth", "imports")


def imports() -> None:
    seconds = {}
    for module in ("descant", "vllm.parser.parser_manager"):
        script = f"import time; start = time.process_time(); import {module}; print(time.process_time() - start)"
        runs = [float(environment.run("-c", script, capture=True)) for _ in range(4)]
        seconds[module] = statistics.median(runs[1:])  # the first run compiles
    ours, theirs = seconds.values()
    row = [f"{ours * 1e3:.0f}", f"{theirs * 1e3:.0f}", f"1/{theirs / ours:.0f}"]
    print_table("Import, CPU ms", ["Descant", "vLLM's parser", "Ratio"], [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--format", action="append", default=[], help="only this format, and no plot")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    if "peers" in parts:
        environment.run("-m", "benchmarks.parsers.compare", *arguments.format)
    if "growth" in parts:
        growth.report(arguments.format)
    if "imports" in parts:
        imports()


if __name__ == "__main__":
    main()
