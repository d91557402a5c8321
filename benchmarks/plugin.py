"""The CPU that vLLM's front end spends on a streamed token, with its own routes and with Descant's plug-in.

    make install-live && .venv/bin/python -m benchmarks.plugin

Both servers are the whole of `vllm serve` but for the engine's core, which is the same script in both. So the figures
include what both must pay: vLLM's handling of the core's output, its statistics, its middleware and uvicorn's writes.
"""

import re
import statistics
from concurrent.futures import ThreadPoolExecutor

from descant.check.rules import read_stream
from tests.live.scripted import NAME, Scripted, scripted_vllm
from tests.support.server import APIS, request_for
from tests.support.turns import xml_call

STREAMS = 32
ROUNDS = 3
PROSE = " ".join(["The harbour office opens at nine, and the ferry to the islands leaves an hour later."] * 28)
TURNS = {
    "Reasoning and text": f"{PROSE}\n</think>\n\n{PROSE}",
    "A call's arguments": f"Hm.\n</think>\n\n{xml_call(city=f'{PROSE} {PROSE}')}",
}
OWN_PARSERS = ("--enable-auto-tool-choice", "--tool-call-parser=qwen3_xml", "--reasoning-parser=qwen3")


def cpu_seconds(server: Scripted) -> float:
    metrics = server.send("GET", "/metrics").body.decode()
    return float(re.search(r"^process_cpu_seconds_total (.*)$", metrics, re.MULTILINE)[1])


def measure(server: Scripted, api: str, turn: str) -> tuple[float, float]:
    """Gives the microseconds and the events for each token. A server that joined tokens would look too cheap."""
    server.will_write(turn, together=STREAMS)
    tokens = STREAMS * len(server.model.encode(turn))
    body = request_for(api, model=NAME, stream=True)
    before = cpu_seconds(server)
    with ThreadPoolExecutor(STREAMS) as clients:
        answers = list(clients.map(lambda _: server.post(api, body), range(STREAMS)))
    seconds = cpu_seconds(server) - before

    reading = read_stream(api, answers[0].body)
    written = reading.text + "".join(call.arguments for call in reading.calls)
    assert PROSE in written, answers[0].body[-500:]
    events = sum(answer.body.count(b"data: ") for answer in answers)
    return 1e6 * seconds / tokens, events / tokens


def compare(servers: list[Scripted], api: str, turn: str) -> str:
    """The servers take turns, and the middle round of each counts."""
    rounds = [[measure(server, api, turn) for server in servers] for _ in range(ROUNDS)]
    (theirs, their_events), (ours, our_events) = map(statistics.median_low, zip(*rounds, strict=True))
    return f"{theirs:.0f} µs | {ours:.0f} µs | {ours / theirs:.2f} | {their_events:.2f} and {our_events:.2f}"


def main() -> None:
    with (
        scripted_vllm("bench-alone", *OWN_PARSERS) as alone,
        scripted_vllm("bench-plugin", VLLM_PLUGINS="descant") as with_plugin,
    ):
        print("| Output | API | vLLM alone | With the plug-in | Ratio | Events for each token |")
        print("|---|---|---|---|---|---|")
        for name, turn in TURNS.items():
            for api in APIS:
                print(f"| {name} | {api} | {compare([alone, with_plugin], api, turn)} |", flush=True)


if __name__ == "__main__":
    main()
