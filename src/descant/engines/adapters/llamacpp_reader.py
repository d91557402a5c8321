"""Reads llama-server's stream, and mends two things in it.

The server sends no event for a token that ends inside a character. Its running count shows the gap, and the text of
the next event covers it, so the lost ids can be worked out.

The server also has its own idea of which tokens end a turn: it goes on after some of ours, and stops at some that we
do not know. So a control token is held until the next event shows whether it has ended the turn.
"""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from descant.core.tokens import TokenTable
from descant.engines.base import Batch, Ending, EngineRequest
from descant.engines.http.failures import Refusal
from descant.engines.http.reader import Reader


class _Probability(Struct):
    id: int
    logprob: float | None = None
    top_logprobs: "tuple[_Probability, ...]" = ()


class _Timings(Struct):
    cache_n: int = 0


class _Progress(Struct):
    total: int = 0
    cache: int = 0


class _Event(Struct, gc=False):
    content: str = ""
    tokens: list[int] = []
    tokens_predicted: int = -1
    stop: bool = False
    stop_type: str = ""
    timings: _Timings | None = None
    prompt_progress: _Progress | None = None
    completion_probabilities: tuple[_Probability, ...] = ()
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class LlamaCppReader(Reader):
    def __init__(self, tokens: TokenTable, request: EngineRequest) -> None:
        super().__init__(tokens, request)
        self._seen = 0
        self._exact = True
        self._stopped = False
        self._last_is_control = False

    def read_event(self, data: bytes) -> None:
        event = _decode(data)
        if event.error is not None:
            raise Refusal(event.error)
        if event.prompt_progress is not None:  # its `tokens` are not real
            self.cached_tokens = max(0, event.prompt_progress.cache)
            self.prompt_tokens = event.prompt_progress.total
        elif event.stop:
            self._finish(event)
        elif self._stopped:
            self._end("stop")
        else:
            self._add(event)

    def take(self) -> Batch | None:
        if not self._last_is_control or self.ending is not None:
            return super().take()
        held = self.ids.pop()
        its_logprob = self.logprobs[-1:]
        del self.logprobs[-1:]
        batch = super().take()
        self.ids.append(held)
        self.logprobs += its_logprob
        return batch

    def _add(self, event: _Event) -> None:
        if event.tokens_predicted < self._seen:
            raise ValueError("no running count of tokens")
        ids = event.tokens
        lost = event.tokens_predicted - self._seen - len(ids)
        if not ids and not event.content:
            return
        self._seen = event.tokens_predicted
        if lost > 0:
            ids = self._restore(event, lost)
        self.ids += ids
        self._stopped = ids[-1] in self.tokens.stop_ids
        self._last_is_control = self.tokens.controls.get(event.content) == ids[-1] or not event.content
        for entry in event.completion_probabilities:
            piece = b"".join(map(self.piece, ids)) if lost > 0 else self.piece(entry.id)
            others = [(self.alternative(other.id), other.logprob) for other in entry.top_logprobs]
            self.add_logprob(piece, entry.logprob, others)

    def _restore(self, event: _Event, lost: int) -> list[int]:
        """Work out all the ids behind an event whose text also covers `lost` earlier tokens."""
        text = event.content.encode()
        tail = b"".join(map(self.piece, event.tokens))
        if not text.endswith(tail):  # the bytes never became a character, and were replaced
            self._exact = False
            return self.tokens.spell(text) or event.tokens
        size = len(text) - len(tail)
        cuts = _cuts_inside_characters(self.tokens, text, size, lost)
        self._exact &= len(cuts) == 1
        if not cuts:
            return self.tokens.spell(text[:size]) + event.tokens
        return [*cuts[0], *event.tokens]

    def _finish(self, event: _Event) -> None:
        if event.timings is not None:
            self.cached_tokens = max(0, event.timings.cache_n)
        if self._stopped:
            self._end("stop")
            return
        if event.stop_type not in ("eos", "word", "limit"):
            raise Refusal(None)
        if event.tokens_predicted > self._seen:  # it ended inside a character
            self._exact = False
            self._seen = event.tokens_predicted
        elif event.stop_type == "eos" and self._last_is_control and self.tokens.stop_ids:
            self.ids[-1] = min(self.tokens.stop_ids)
        self._end("length" if event.stop_type == "limit" else "stop")

    def _end(self, reason: Literal["stop", "length"]) -> None:
        if self._exact:
            self.ending = Ending(reason, self.cached_tokens)
        else:
            self.ending = Ending(reason, self.cached_tokens, exact=False, output_tokens=self._seen)


def _cuts_inside_characters(tokens: TokenTable, text: bytes, size: int, count: int) -> list[tuple[int, ...]]:
    """Find up to two ways to write `text[:size]` as `count` tokens that each end inside a character."""
    ends = [end for end in range(1, min(size + 1, len(text))) if text[end] & 0xC0 == 0x80]
    ways: dict[int, list[tuple[int, ...]]] = {0: [()]}
    for _ in range(min(count, size + 1)):
        longer: dict[int, list[tuple[int, ...]]] = {}
        for start, heads in ways.items():
            for end in ends:
                token = tokens.ordinary_ids.get(text[start:end])
                if token is not None:
                    extended = [(*head, token) for head in heads]
                    longer[end] = (longer.get(end, []) + extended)[:2]
        ways = longer
    return ways.get(size, [])
