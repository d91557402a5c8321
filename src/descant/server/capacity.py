"""How much one worker takes on at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import Gauge

from descant.errors import RequestError
from descant.server.exchange import Exchange
from descant.server.settings import Limits


class Capacity:
    """A request that is alone may exceed the totals, or it could never be served."""

    def __init__(self, limits: Limits, running: Gauge) -> None:
        self._limits, self._running = limits, running
        self.at_work: dict[Exchange, int] = {}  # with the places that each one takes
        self._places = self._bytes = 0

    @contextmanager
    def slot(self, exchange: Exchange) -> Iterator[None]:
        self.at_work[exchange] = 0
        self._running.inc()
        try:
            self.take_places(exchange, 1)
            yield
        finally:
            self._places -= self.at_work.pop(exchange)
            self._bytes -= exchange.size
            self._running.dec()

    def take_places(self, exchange: Exchange, count: int) -> None:
        """Make it `count` in all: each choice is a request to the engine."""
        others, limit = self._places - self.at_work[exchange], self._limits.max_requests
        if others and others + count > limit:
            raise _busy(f"{limit} requests", "--max-requests")
        self.at_work[exchange], self._places = count, others + count

    def take_bytes(self, exchange: Exchange, count: int) -> None:
        """Make it `count` in all."""
        others, limit = self._bytes - exchange.size, self._limits.max_total_bytes
        if others and others + count > limit:
            raise _busy(f"{limit} bytes of requests", "--max-total-bytes")
        exchange.size, self._bytes = count, others + count


def _busy(amount: str, option: str) -> RequestError:
    message = f"the server works on no more than {amount} at once ({option}); try again shortly"
    return RequestError(message, code="rate_limit_exceeded", status=429)
