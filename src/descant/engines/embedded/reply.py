"""One reply, which may be paused to make room for others and continued later. The caller sees one stream.

To continue, llama.cpp gets the first prompt and all that was written so far. Penalties carry over, because it counts
the prompt's tokens too. A grammar does not: llama.cpp starts it afresh with each request, and cannot be told how far
it had got. Nor can such a reply be written again from its seed, since scores vary slightly with what else is running.
"""

import random

from msgspec.structs import replace

from descant.engines.base import Batch, Ending, EngineRequest
from descant.engines.embedded.room import Claim, Loan


class ResumableReply:
    def __init__(self, request: EngineRequest, context_length: int, ticket: int) -> None:
        self.ids: list[int] = []
        self._request = request
        self._context_length = context_length
        self._is_accepted = False
        self._written_before_pause = 0
        self._cached_tokens = 0

        prompt_tokens = len(request.prompt_ids)
        room = max(1, context_length - prompt_tokens)  # the adapter refuses a prompt that leaves none
        self._limit = min(request.sampling.max_tokens or 0, room)

        if request.constraint is None:
            claim = Claim.PAUSABLE
        elif self._limit < room:
            claim = Claim.RESERVED
        else:
            claim = Claim.UNPAUSABLE
        self.loan = Loan(ticket, claim, used=prompt_tokens, most=prompt_tokens + self._limit)

    @property
    def tokens_left(self) -> int:
        return self._limit - len(self.ids)

    def next_request(self) -> EngineRequest:
        """Return the request that starts the reply, or that continues it from where it stands."""
        request = self._request
        if not self.ids:
            return request
        self._written_before_pause = len(self.ids)
        sampling = replace(request.sampling, max_tokens=self.tokens_left)
        if sampling.seed is not None:  # with the same seed, it would draw the same random numbers again
            derived = random.Random(f"{sampling.seed} {len(self.ids)}").getrandbits(32)
            sampling = replace(sampling, seed=derived)
        return replace(request, prompt_ids=[*request.prompt_ids, *self.ids], sampling=sampling)

    def take(self, batch: Batch) -> Batch | None:
        """Note a batch from llama.cpp, and return what the caller is to get of it."""
        is_opening = not batch.ids and batch.ending is None
        if is_opening and self._is_accepted:
            return None
        self._is_accepted = True
        self.ids += batch.ids
        self.loan.used += len(batch.ids)

        if not self._written_before_pause:
            self._cached_tokens = batch.cached_tokens
            if batch.prompt_tokens:
                self._count_images(batch.prompt_tokens)
            return batch
        batch.prompt_tokens = 0  # that of a continuation holds the reply's own tokens
        # What a continuation finds in the cache is the reply's own work, which saved the client nothing.
        batch.cached_tokens = self._cached_tokens
        if batch.ending is not None:
            batch.ending = self._ending_after_pause(batch.ending)
        return batch

    def _count_images(self, prompt_tokens: int) -> None:
        """Only llama.cpp knows how much room images take, and it says so with the first token."""
        self.loan.used = prompt_tokens + len(self.ids)
        self.loan.most = min(prompt_tokens + self._limit, self._context_length)

    def _ending_after_pause(self, ending: Ending) -> Ending:
        output_tokens = len(self.ids)
        if ending.output_tokens is not None:
            output_tokens = self._written_before_pause + ending.output_tokens
        # Only an ending says whether the ids were exact, and the part before the pause had none.
        return Ending(ending.reason, self._cached_tokens, exact=False, output_tokens=output_tokens)
