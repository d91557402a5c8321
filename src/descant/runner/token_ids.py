"""Reports a turn's ids to a trainer, which must be able to rely on every one."""

from collections.abc import Sequence

from descant.core import events as ev
from descant.core.tokens import TokenTable
from descant.engines import Batch
from descant.errors import EngineError


class TokenReport:
    def __init__(self, tokens: TokenTable, *, with_logprobs: bool) -> None:
        self._pieces = tokens.pieces
        self._with_logprobs = with_logprobs

    def written(self, ids: Sequence[int]) -> list[ev.Event]:
        """A token that Descant wrote was certain."""
        if not ids:
            return []
        logprobs = tuple(ev.Logprob(self._pieces[token], 0.0) for token in ids if self._with_logprobs)
        return [ev.Tokens(tuple(ids), False, logprobs)]

    def sampled(self, batch: Batch, count: int) -> list[ev.Event]:
        """Report the first `count` of a batch's ids. The rest came after the turn had ended."""
        if batch.ending and not batch.ending.exact:
            raise EngineError("return_token_ids: the engine did not report every id of this reply as it was sampled")
        if self._with_logprobs and len(batch.logprobs) != len(batch.ids):
            raise EngineError("return_token_ids: the engine did not report a log probability for every token")
        if not count:
            return []
        return [ev.Tokens(tuple(batch.ids[:count]), True, batch.logprobs[:count])]
