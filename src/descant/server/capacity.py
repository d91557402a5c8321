"""How much one worker takes on at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import Gauge

from descant.config import Limits, flag
from descant.errors import RequestError
from descant.server.ticket import Ticket


class Capacity:
    """A request that is alone may exceed the totals, or it could never be served."""

    def __init__(self, limits: Limits, running: Gauge) -> None:
        self.limits = limits
        self._running = running
        self.at_work: dict[Ticket, int] = {}  # with the places that each one takes
        self._places = 0
        self._bytes = 0

    @contextmanager
    def slot(self, ticket: Ticket) -> Iterator[None]:
        self.at_work[ticket] = 0
        self._running.inc()
        try:
            self.take_places(ticket, 1)
            yield
        finally:
            self._places -= self.at_work.pop(ticket)
            self._bytes -= ticket.size
            self._running.dec()

    def take_places(self, ticket: Ticket, count: int) -> None:
        """Give a request `count` places in all, since each of its choices is a request to the engine."""
        others = self._places - self.at_work[ticket]
        limit = self.limits.max_requests
        if others and others + count > limit:
            raise _busy(f"{limit} requests", flag("max_requests"))
        self.at_work[ticket] = count
        self._places = others + count

    def take_bytes(self, ticket: Ticket, count: int) -> None:
        """Give a request `count` bytes in all."""
        others = self._bytes - ticket.size
        limit = self.limits.max_total_bytes
        if others and others + count > limit:
            raise _busy(f"{limit} bytes of requests", flag("max_total_bytes"))
        ticket.size = count
        self._bytes = others + count


def _busy(amount: str, option: str) -> RequestError:
    message = f"the server works on no more than {amount} at once ({option}); try again shortly"
    return RequestError(message, code="rate_limit_exceeded", status=429)
