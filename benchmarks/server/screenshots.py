"""A further turn of a conversation with 20 screenshots of 1 MB: what it costs, and how long other streams wait."""

import io
import json
import random
import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import PIL.Image
from huggingface_hub import hf_hub_download

from benchmarks.parsers.tables import print_table
from benchmarks.server.bench import Bench, Server
from benchmarks.server.stalls import longest_wait
from tests.support.pictures import SMOLVLM, part_for

SCREENSHOTS, TURNS = 20, 9
_SIDE = 577  # noise of this size is a PNG of 1 MB


@contextmanager
def smolvlm() -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.json", "config.json"):
            shutil.copy(hf_hub_download(SMOLVLM, name), folder)
        yield Path(folder)


def screenshot(seed: int, side: int = _SIDE) -> bytes:
    data = io.BytesIO()
    PIL.Image.frombytes("RGB", (side, side), random.Random(seed).randbytes(3 * side**2)).save(data, "PNG")
    return data.getvalue()


async def ask(bench: Bench, server: Server, body: bytes) -> None:
    response, generation = await bench.begin(server, "chat", body)
    generation.load(bench.model.encode(" Noise.<end_of_utterance>"))
    generation.send()
    if b"Noise" not in await response.read():
        raise AssertionError("a wrong reply")


def cpu_of(decode, body: bytes) -> float:
    start = time.process_time()
    decode(body)
    return time.process_time() - start


async def report(bench: Bench) -> None:
    messages = []
    for seed in range(SCREENSHOTS):
        messages.append({"role": "user", "content": [part_for("chat", screenshot(seed))]})
        messages.append({"role": "assistant", "content": "Noise."})
    rounds = []
    async with bench.descant() as server:
        for turn in range(TURNS + 1):
            messages.append({"role": "user", "content": f"And in picture {turn}?"})
            body = json.dumps({"model": "m", "stream": True, "messages": messages}).encode()
            before = server.cpu
            await ask(bench, server, body)
            await server.until_idle()
            cost = server.cpu - before
            wait, _ = await longest_wait(bench, server, ask(bench, server, body))
            rounds.append((cost, cpu_of(json.loads, body), cpu_of(msgspec.json.decode, body), wait))
            messages.append({"role": "assistant", "content": "Noise."})

    cost, by_json, by_msgspec, wait = map(statistics.median, zip(*rounds[1:], strict=True))
    rows = [
        ["The first turn, which decodes every image", f"{rounds[0][0] * 1e3:.0f}"],
        ["A further turn, from socket to socket", f"{cost * 1e3:.0f}"],
        [
            "Decoding its JSON with Python's `json`",
            f"{by_json * 1e3:.0f} (the turn is {cost / by_json:.1f} times that)",
        ],
        ["Decoding it with msgspec", f"{by_msgspec * 1e3:.0f} ({cost / by_msgspec:.1f} times)"],
        ["The longest wait of ten other streams, by the clock", f"{wait * 1e3:.0f}"],
    ]
    print_table(f"A conversation with {SCREENSHOTS} screenshots, {len(body) / 1e6:.0f} MB", ["", "CPU, ms"], rows)
