"""How long `descant traces` takes for a folder, beside reading and decoding the same files.

    python -m benchmarks.traces [--count N]

A server records a few requests, of which one in five has a bad call, and their traces are copied to fill the folder.
Each figure is the least CPU time of a whole process in three rounds. The listing draws its progress bar.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from benchmarks.parsers.tables import print_table
from tests.support.server import WEATHER, model_of, request_for
from tests.support.turns import hermes_call
from tests.trace.recording import studio_of

ROUNDS = 3
OUTPUTS = [*[hermes_call()] * 4, hermes_call('{"town": "Oslo"}')]
# The number of tools, and of earlier exchanges, in each request.
SIZES = {"One question and one tool": (1, 0), "An agent with 10 tools, after 20 exchanges": (10, 20)}
DECODE = """
import pathlib, sys, msgspec
for path in pathlib.Path(sys.argv[1]).glob("*.trace.json"):
    msgspec.json.decode(path.read_bytes())
"""


def request(tools, exchanges):
    others = [WEATHER | {"name": f"tool_{number}"} for number in range(1, tools)]
    body = request_for("chat", tools=[WEATHER, *others], stream=True)
    passage = Path(__file__).parents[1].joinpath("docs/architecture.md").read_text()
    for number in range(exchanges):
        body["messages"].append({"role": "assistant", "content": "Let me read the next part."})
        body["messages"].append({"role": "user", "content": passage[number * 250 :][:1000]})
    return body


def recorded(scratch, body):
    with studio_of(model_of("hermes"), scratch / "recorded") as studio:
        paths = [studio.play(output).record("chat", body)[1] for output in OUTPUTS]
    return [path.read_bytes() for path in paths]


def without_noted_faults(data):
    """As an earlier release wrote it."""
    trace = json.loads(data)
    del trace["faults"], trace["minted"]
    return json.dumps(trace, separators=(",", ":"), ensure_ascii=False).encode()


def seconds(scratch, *arguments):
    """CPU time, as on a terminal, and with compiled modules as an installed package has them."""
    environment = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "PYTHONPYCACHEPREFIX": str(scratch / "compiled")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    before = os.times()
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, check=True)
    assert b"skipped" not in done.stderr, done.stderr
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def measure(scratch, traces, count):
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for number, data in enumerate(islice(cycle(traces), count)):
            Path(folder, f"{number}.trace.json").write_bytes(data)
        programs = [("-c", DECODE, folder), ("-m", "descant", "traces", folder)]
        rounds = [[seconds(scratch, *program) for program in programs] for _ in range(ROUNDS)]
    decoding, listing = map(min, zip(*rounds, strict=True))
    return [f"{len(traces[0]) / 1000:.0f} kB", f"{decoding:.2f} s", f"{listing:.2f} s", f"{listing / decoding:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=10_000)
    count = parser.parse_args().count
    rows = []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for title, size in SIZES.items():
            traces = recorded(scratch, request(*size))
            rows.append([title, *measure(scratch, traces, count)])
            older = list(map(without_noted_faults, traces))
            rows.append(["The same, without noted faults", *measure(scratch, older, count)])
    print_table(f"{count:,} traces", ["Traces", "Size of each", "Decoding", "Listing", "Ratio"], rows)


if __name__ == "__main__":
    main()
