"""Descant's performance, as the Markdown tables of docs/performance.md. It needs Linux.

parsers       beside vLLM, SGLang and openai-harmony; also writes docs/cost-by-length.svg
growth        a token's cost at 100,000 tokens against 1,000, in every format
api-growth    the same through each API's encoder
streaming     the server's CPU for a token, beside a bare relay
smg           CPU and memory beside smg, a gateway written in Rust
websocket     the same over a WebSocket, beside server-sent events
set-up        the server's CPU for a small request, beside vLLM
further-turn  rendering one more turn of a long conversation, beside transformers
conversation  the 200th turn of a stored conversation, beside sending all of it
stalls        how long other streams wait meanwhile
rollout       adding a turn to a long rollout, beside transformers
screenshots   a further turn of a conversation with 20 screenshots, beside decoding its JSON
fleet         twenty models on one vocabulary, beside one
crowd         1,000 streams at once, and memory over 20,000 requests
limits        time and memory at ten times the usual size of a request, and past each limit
bounds        how long other streams wait beside the worst request of each kind, and its memory
imports       `import descant`, beside importing vLLM's parser

The peers are installed from PyPI into .venv-peers and .venv-smg on first use.
"""

import argparse
import sys
import time
from functools import partial

from benchmarks import gateway, imports, peers
from benchmarks.parsers import growth
from benchmarks.server import (
    api_growth,
    bounds,
    conversation,
    crowd,
    fleet,
    limits,
    screenshots,
    set_up,
    stalls,
    streaming,
    websocket,
)
from benchmarks.server.bench import on_bench


def main() -> None:
    parser = argparse.ArgumentParser(
        "benchmarks/run", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    parser.add_argument("--format", action="append", default=[], help="parsers, growth: only this format, and no plot")
    arguments = parser.parse_args()
    parts = {
        "parsers": partial(peers.run, "-m", "benchmarks.parsers.compare", *arguments.format),
        "growth": partial(growth.report, arguments.format),
        "api-growth": api_growth.report,
        "streaming": partial(on_bench, streaming.report),
        "smg": gateway.run,
        "websocket": partial(on_bench, websocket.report),
        "set-up": partial(on_bench, set_up.report),
        "further-turn": partial(peers.run, "-m", "benchmarks.further_turn"),
        "conversation": partial(on_bench, conversation.report),
        "stalls": partial(on_bench, stalls.report),
        "rollout": partial(peers.run, "-m", "benchmarks.rollout"),
        "screenshots": partial(on_bench, screenshots.report, screenshots.smolvlm),
        "fleet": partial(on_bench, fleet.report),
        "crowd": partial(on_bench, crowd.report),
        "limits": partial(on_bench, limits.report),
        "bounds": bounds.report,
        "imports": imports.report,
    }
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()!r}; choose from {', '.join(parts)}")
    for name in arguments.parts or parts:
        start = time.monotonic()
        parts[name]()
        print(f"\n({name} took {time.monotonic() - start:.0f} s)", file=sys.stderr)


if __name__ == "__main__":
    main()
