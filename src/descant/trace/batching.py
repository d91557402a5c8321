"""The same tokens, cut into other batches."""

import random
from collections.abc import Iterator, Sequence
from itertools import groupby

from descant.config.engine import BatchSize
from descant.engines import Batch
from descant.runner import Step


def rebatched(steps: Sequence[Step], size: BatchSize) -> list[Step]:
    """Cut the steps anew. No batch spans two requests to the engine, and forced tokens stay as they are."""
    chance = random.Random(0)
    cut: list[Step] = []
    for forced, group in groupby(steps, lambda step: step.forced):
        run = list(group)
        if forced:
            cut += run
        else:
            cut += _cut(run, size, chance)
    return cut


def _cut(run: list[Step], size: BatchSize, chance: random.Random) -> Iterator[Step]:
    """Cut the steps of one request to the engine. Each new batch arrives when its last token did."""
    ids = [token for step in run for token in step.batch.ids]
    times = [step.at for step in run for _ in step.batch.ids]
    logprobs = tuple(entry for step in run for entry in step.batch.logprobs)
    last = run[-1].batch
    counts = last.cached_tokens, max(step.batch.prompt_tokens for step in run)
    if size == "all":
        size = len(ids)
    if isinstance(size, int):
        size = (size,)

    start = 0
    end = chance.choice(size)
    while end < len(ids):
        yield Step(times[end - 1], Batch(ids[start:end], logprobs[start:end], None, *counts))
        start = end
        end += chance.choice(size)
    yield Step(run[-1].at, Batch(ids[start:], logprobs[start:], last.ending, *counts))
