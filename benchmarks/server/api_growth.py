"""Whether a token costs more late in a long reply, on each API. There are no sockets, whose cost would hide it."""

import gc
from time import process_time

from benchmarks import texts
from benchmarks.parsers.growth import LONG, SHORT, paired_costs
from benchmarks.parsers.tables import print_table
from benchmarks.server.workload import APIS, Answer, prepared, qwen, request, runner_without_engine
from descant import Model
from descant.api import ApiName
from descant.engines import Batch, Ending
from descant.runner import Runner

PARTS = {"reasoning": "Reasoning", "text": "Text", "file": "A file in a call"}


class Reply:
    """One answer, which can be played again and again from the engine's batches to the client's bytes."""

    def __init__(self, runner: Runner, api: ApiName, answer: Answer) -> None:
        self._runner, self._api = runner, api
        self._batches = [Batch([token]) for token in answer.ids(runner.model)]
        self._batches[-1].ending = Ending("stop")
        stream, _ = self._play()
        answer.check(api, stream)
        self._size = len(stream)

    def cost(self) -> float:
        stream, seconds = self._play()
        if len(stream) != self._size:  # ids differ from run to run, but not in length
            raise AssertionError("a stream differs from the one that was checked")
        return seconds / len(self._batches) * 1e6

    def _play(self) -> tuple[bytes, float]:
        job, encoder = prepared(self._runner, self._api, request(self._api, "Write a.py"))
        (reply,) = job.replies
        turn = reply.generations[0].turn
        turn.write([])
        stream = bytearray(encoder.start(job.prompt.token_ids))
        start = process_time()
        for batch in self._batches:
            stream += encoder.feed(0, reply.numbered(turn.feed(batch)))
        stream += encoder.feed(0, [reply.conclude()])
        stream += encoder.end()
        seconds = process_time() - start
        return bytes(stream), seconds


def report() -> None:
    with qwen() as folder:
        model = Model.load(folder)
    runner = runner_without_engine(model)
    block = texts.prose()[:900].strip() + " "
    repeats = [length // len(model.encode(block)) for length in (SHORT, LONG)]
    gc.freeze()
    rows = []
    for api, name in APIS.items():
        rows.append([name])
        for part in PARTS:
            answers = [Answer("a", "b", "c")._replace(**{part: (block * count).strip()}) for count in repeats]
            short, long = paired_costs(*(Reply(runner, api, answer).cost for answer in answers))
            rows[-1].append(f"{long:.2f} ({long / short:.2f})")
    title = "From token to frame, CPU µs a token at 100,000 tokens (and its ratio to 1,000)"
    print_table(title, ["API", *PARTS.values()], rows)
