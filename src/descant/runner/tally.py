"""What an engine says of a turn beside its ids."""

import time

from msgspec import Struct

from descant.engines import Batch


class Step(Struct, gc=False):
    """What went into a turn, and when. `forced` ids were written by Descant on the model's behalf."""

    at: float
    batch: Batch
    forced: bool = False


class Tally:
    def __init__(self, prompt_tokens: int, *, keep_steps: bool) -> None:
        self.prompt_tokens = prompt_tokens
        self.cached_tokens = 0
        self.miscounted = 0  # the engine's count of output tokens, less that of the ids rebuilt from its text
        self.exact = True
        self.steps: list[Step] | None = [] if keep_steps else None
        self.written: list[range] = []  # the places in the output that Descant wrote, ahead of each request

    def note_written(self, ids: list[int], start: int) -> None:
        if self.steps is not None:
            self.steps.append(Step(time.monotonic(), Batch(ids), forced=True))
        self.written.append(range(start, start + len(ids)))

    def note(self, batch: Batch) -> None:
        if self.steps is not None:
            self.steps.append(Step(time.monotonic(), batch))
        if batch.prompt_tokens:  # of this request to the engine, whose prompt ends with what the turn had by then
            self.prompt_tokens = batch.prompt_tokens - self.written[-1].stop
        self._note_cache(batch.cached_tokens)  # a turn that is ended early never sees the engine's last word
        if batch.ending:
            self.exact &= batch.ending.exact
            self._note_cache(batch.ending.cached_tokens)

    def recount(self, engines_count: int | None, output_length: int) -> None:
        """Take the engine's own count of this request's tokens, where it gives one."""
        if engines_count is not None:
            rebuilt_count = output_length - self.written[-1].stop
            self.miscounted += engines_count - rebuilt_count

    def _note_cache(self, tokens: int) -> None:
        """A later request of the turn finds the turn's own prompt in the cache, which saved the client nothing."""
        if tokens and len(self.written) == 1:
            self.cached_tokens = min(tokens, self.prompt_tokens)
