"""The responses that sockets remember, so that a client can continue one that is not stored."""

from collections import OrderedDict
from dataclasses import dataclass

from descant.config import Limits

MOST_LANES = 32  # of one connection, whose last response is remembered


@dataclass(frozen=True, eq=False)
class _Remembered:
    response_id: str
    items: bytes  # as JSON, whose size is known and is a fraction of that of the objects


class Memories:
    """All that one worker's sockets remember. The oldest goes first when that is too much."""

    def __init__(self) -> None:
        self._holders: OrderedDict[_Remembered, Memory] = OrderedDict()
        self._bytes = 0

    def add(self, remembered: _Remembered, holder: "Memory", most_bytes: int) -> None:
        self._holders[remembered] = holder
        self._bytes += len(remembered.items)
        while self._bytes > most_bytes:
            oldest, its_holder = next(iter(self._holders.items()))
            its_holder.forget(oldest.response_id)

    def remove(self, remembered: _Remembered) -> None:
        del self._holders[remembered]
        self._bytes -= len(remembered.items)


class Memory:
    """The last response of each lane of one connection, with all the items that led to it."""

    def __init__(self, memories: Memories) -> None:
        self._memories = memories
        self._by_lane: dict[str | None, _Remembered] = {}

    def items_of(self, response_id: object) -> bytes | None:
        return next((each.items for each in self._by_lane.values() if each.response_id == response_id), None)

    def remember(self, lane: str | None, response_id: str, items: bytes, limits: Limits) -> None:
        self._clear_lane(lane)
        if len(items) > limits.max_body_bytes:  # or a chain could grow beyond what one request may hold
            return
        if len(self._by_lane) == MOST_LANES:
            self._clear_lane(next(iter(self._by_lane)))
        self._by_lane[lane] = _Remembered(response_id, items)
        self._memories.add(self._by_lane[lane], self, limits.max_total_bytes)

    def forget(self, response_id: str) -> None:
        for lane in list(self._by_lane):
            self.forget_on(lane, response_id)

    def forget_on(self, lane: str | None, response_id: object) -> None:
        """Forget a response if it is that lane's."""
        if lane in self._by_lane and self._by_lane[lane].response_id == response_id:
            self._clear_lane(lane)

    def clear(self) -> None:
        for lane in list(self._by_lane):
            self._clear_lane(lane)

    def _clear_lane(self, lane: str | None) -> None:
        if lane in self._by_lane:
            self._memories.remove(self._by_lane.pop(lane))
