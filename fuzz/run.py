"""The command line that the fuzzers share: `SECONDS [libFuzzer options]`."""

import sys
from collections.abc import Callable
from pathlib import Path

import atheris


def run(name: str, check: Callable[[bytes], None], *, longest_input: int, usage: str) -> None:
    if len(sys.argv) < 2 or not sys.argv[1].isdigit():
        sys.exit(usage)
    corpus = Path(".cache/fuzz", name)
    corpus.mkdir(parents=True, exist_ok=True)
    options = [f"-max_total_time={sys.argv[1]}", f"-max_len={longest_input}", "-len_control=0", "-timeout=60"]
    atheris.Setup([sys.argv[0], *options, f"-artifact_prefix={corpus}-", *sys.argv[2:], str(corpus)], check)
    atheris.Fuzz()
