"""From the bytes of an engine's stream to batches. No I/O."""

import codecs
import re
from abc import ABC, abstractmethod

from descant.core.events import Logprob
from descant.core.tokens import TokenTable
from descant.engines.base import Batch, Ending, EngineRequest
from descant.engines.http.failures import UnavailableError
from descant.errors import EngineError

# What the APIs report for a token that cannot occur. JSON has no minus infinity, so engines send null.
IMPOSSIBLE = -9999.0

_LINE_BYTES = 64 << 20  # vLLM repeats the whole prompt in one event, and SGLang the whole output
_LONG_BYTES = 4096  # from which a line is pared
_LINE_ENDS = tuple(b"\r\n")
_SSE_FIELDS = (b":", b"event:", b"id:", b"retry:")
_PING = re.compile(rb"\{\s*\}")  # what some proxies send to keep a connection open


class Reader(ABC):
    """Reads server-sent events or JSON lines; all these engines write one event on one line.

    A subclass reads each event into `ids` and `logprobs`, and sets `ending` after the last.
    """

    def __init__(self, tokens: TokenTable, request: EngineRequest) -> None:
        self.tokens = tokens
        self.alternatives = request.sampling.logprobs
        self.ids: list[int] = []
        self.logprobs: list[Logprob] = []
        self.ending: Ending | None = None
        self.cached_tokens = 0  # where the engine says so before the end
        self.prompt_tokens = 0  # the engine's count
        self._has_images = bool(request.images)
        self._size = len(tokens.pieces)
        self._partial = bytearray()

    @abstractmethod
    def read_event(self, data: bytes) -> None:
        """May raise Refusal; a ValueError or LookupError means that the event makes no sense."""

    def read_end(self) -> None:  # noqa: B027
        """The stream is over and `ending` is not set. For engines whose last events are optional."""

    def pare(self, line: bytearray) -> None:  # noqa: B027
        """Remove what is of no use from a long line, which may be unfinished and may have been pared before."""

    def feed(self, data: bytes) -> Batch | None:
        """Return all that `data` completes as one batch. Empty `data` ends the stream, which must have finished."""
        lines = data.splitlines()
        is_short_and_whole = data and len(data) < _LONG_BYTES and data[-1] in _LINE_ENDS
        if self._partial or not is_short_and_whole:
            self._carry_over(lines, data)
        try:
            for line in lines:
                if line:
                    if line.startswith(b'data: {"'):
                        self.read_event(line[6:])
                    else:
                        self._read_other(line)
                    if self.ending is not None:
                        break
        except (ValueError, LookupError, RecursionError):
            raise EngineError("the engine sent something that is not an event of its protocol") from None
        if not data and self.ending is None:
            self.read_end()
            if self.ending is None:
                raise UnavailableError("the engine closed the stream before it had finished")
        return self.take()

    def take(self) -> Batch | None:
        ids = self.ids
        if not ids and self.ending is None:
            return None
        for token in ids:
            if not 0 <= token < self._size:
                raise self._unknown(token)
        self.ids = []
        batch = Batch(ids, (), self.ending, self.cached_tokens)
        if self.logprobs:
            batch.logprobs = tuple(self.logprobs)
            self.logprobs = []
        if self._has_images:
            batch.prompt_tokens = self.prompt_tokens
        return batch

    def piece(self, token: int) -> bytes:
        if not 0 <= token < self._size:
            raise self._unknown(token)
        return self.tokens.pieces[token]

    def add_logprob(self, piece: bytes, logprob: float | None, top: list[tuple[bytes, float | None]]) -> None:
        ranked = [Logprob(other, _finite(value)) for other, value in top]
        ranked.sort(key=lambda entry: -entry.logprob)
        self.logprobs.append(Logprob(piece, _finite(logprob), tuple(ranked[: self.alternatives])))

    def alternative(self, token: int) -> bytes:
        """An alternative may be one of the rows that pad a model's output layer, which stand for nothing."""
        return self.tokens.pieces[token] if 0 <= token < self._size else b""

    def _carry_over(self, lines: list[bytes], data: bytes) -> None:
        """Complete the first line with what was kept, and keep the last if more of it may come."""
        rest = b""
        if not data:
            lines.append(b"")
        elif data[-1] not in _LINE_ENDS:
            rest = lines.pop()
        if lines:
            self._partial += lines[0]
            self.pare(self._partial)
            lines[0] = bytes(self._partial)
            self._partial.clear()
        self._partial += rest
        self.pare(self._partial)
        if len(self._partial) > _LINE_BYTES:
            raise EngineError(f"the engine sent a line of more than {_LINE_BYTES >> 20} MiB")

    def _read_other(self, line: bytes) -> None:
        line = line.removeprefix(codecs.BOM_UTF8)
        event = line.removeprefix(b"data:").strip()
        if event == b"[DONE]":
            self.read_end()
        elif event and not _PING.fullmatch(event) and not line.startswith(_SSE_FIELDS):
            self.read_event(event)

    @staticmethod
    def _unknown(token: int) -> EngineError:
        return EngineError(f"the engine sent the token id {token}, which is not in the model's vocabulary")


def _finite(logprob: float | None) -> float:
    return IMPOSSIBLE if logprob is None else max(logprob, IMPOSSIBLE)
