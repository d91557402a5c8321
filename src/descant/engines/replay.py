"""An engine that plays a script, for testing agents without a model."""

import asyncio
import json
import random
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import TypeAlias

from descant.config.engine import BatchSize
from descant.core.conversation import Sampling
from descant.core.events import Logprob
from descant.core.files import read_json, read_text
from descant.core.tokens import TokenTable
from descant.engines.base import Batch, Ending, EngineInfo, EngineRequest
from descant.errors import EngineError, SetupError

Turn: TypeAlias = str | Sequence[int]
Script: TypeAlias = Sequence[Turn] | Callable[[EngineRequest], Turn]

_REQUESTS_KEPT = 256


class ReplayEngine:
    """Answers each request with the script's next turn, and starts again after the last.

    A turn is what the model would write: text, in which a control token's spelling is that token, or token ids.
    A script may also be a function from the request to a turn.

    `batch_size` is how many tokens arrive together: a number, sizes to draw from with `seed` (`range(1, 9)`), or
    "all". `delay` is the pause in seconds before each batch.
    """

    def __init__(
        self,
        script: Script,
        *,
        batch_size: BatchSize = 1,
        seed: int = 0,
        delay: float = 0.0,
        context_length: int | None = None,
    ) -> None:
        self.requests: list[EngineRequest] = []  # the latest ones, oldest first
        self.ready = False
        self.running = 0
        self.cancelled = 0
        self._next_turn = _as_function(script)
        self._sizes = _batch_sizes(batch_size)
        self._random = random.Random(seed)
        self._delay = delay
        self._context_length = context_length

    async def start(self, tokens: TokenTable, encode: Callable[[str], list[int]]) -> EngineInfo:
        self._tokens = tokens
        self._encode = encode
        self.ready = True
        sampling = frozenset(Sampling.__struct_fields__)
        return EngineInfo("replay", self._context_length, None, sampling, ignores_constraints=True, cannot_see="")

    async def generate(self, request: EngineRequest) -> AsyncGenerator[Batch, None]:
        self.requests.append(request)
        del self.requests[:-_REQUESTS_KEPT]
        whole = self._ids(self._next_turn(request))
        ids = whole[: request.sampling.max_tokens]
        *batches, last = (Batch(part, self._logprobs(part, request.sampling)) for part in self._cut(ids))
        if len(ids) == len(whole):
            last.ending = Ending("stop")
        else:
            last.ending = Ending("length")
        self.running += 1
        try:
            yield Batch([])
            for batch in batches:
                await asyncio.sleep(self._delay)
                yield batch
            await asyncio.sleep(self._delay)
        except (GeneratorExit, asyncio.CancelledError):
            self.cancelled += 1
            raise
        finally:
            self.running -= 1
        yield last

    async def close(self) -> None:
        self.ready = False

    def _ids(self, turn: Turn) -> list[int]:
        """Give a turn's ids, with a stop token at their end."""
        if isinstance(turn, str):
            turn = self._encode(turn)
        ids = list(turn)
        for token in ids:
            if not 0 <= token < len(self._tokens.pieces):
                raise EngineError(f"the replay script holds the token id {token}, which is not in the vocabulary")
        stop_ids = self._tokens.stop_ids
        if stop_ids and not (ids and ids[-1] in stop_ids):
            ids.append(min(stop_ids))
        return ids

    def _cut(self, ids: list[int]) -> Iterator[list[int]]:
        """Cut the ids into batches. There is at least one, even of no ids."""
        start = 0
        while self._sizes:
            end = start + self._random.choice(self._sizes)
            if end >= len(ids):
                break
            yield ids[start:end]
            start = end
        yield ids[start:]

    def _logprobs(self, ids: list[int], sampling: Sampling) -> tuple[Logprob, ...]:
        """Make up log probabilities. A scripted token is certain, so it is its own only alternative."""
        if sampling.logprobs is None:
            return ()
        pieces = (self._tokens.pieces[token] for token in ids)
        return tuple(Logprob(piece, 0.0, (Logprob(piece, 0.0),)[: sampling.logprobs]) for piece in pieces)


def load_script(path: str | Path) -> list[str]:
    """Read a file's turns: a JSON list of strings, or any other text as one turn, less the file's last newline."""
    text = read_text(path)
    if Path(path).suffix.lower() == ".json":
        turns = read_json(path)
        if not _is_turns(turns):
            raise SetupError(f"{path}: a script in JSON is a list of strings, one for each turn")
        return list(turns)
    try:
        turns = json.loads(text)
    except (ValueError, RecursionError):
        turns = None
    if _is_turns(turns):
        return list(turns)
    return [text.removesuffix("\n")]


def _is_turns(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(turn, str) for turn in value)


def _as_function(script: Script) -> Callable[[EngineRequest], Turn]:
    if callable(script):
        return script
    if not script:
        raise SetupError("the replay script has no turns")
    if isinstance(script, str):
        script = [script]
    turns = cycle(script)
    return lambda _request: next(turns)


def _batch_sizes(batch_size: BatchSize) -> Sequence[int]:
    """List the sizes to draw from. There are none if all tokens arrive at once."""
    if batch_size == "all":
        return ()
    sizes = (batch_size,) if isinstance(batch_size, int) else tuple(batch_size)
    if not sizes or not all(isinstance(size, int) and size > 0 for size in sizes):
        raise SetupError(f'batch_size: expected a positive number, several to draw from, or "all"; got {batch_size!r}')
    return sizes
