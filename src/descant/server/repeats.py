"""Bounds the fields of a request that events repeat. Each such event, a heartbeat too, is encoded on the event loop."""

from functools import partial

from descant.core.conversation import JsonObject
from descant.core.heavy_json import encode_gradually, weigh
from descant.errors import RequestError
from descant.server.service import Service
from descant.server.ticket import Ticket

_MOST_BYTES = 4 << 20
_ALWAYS_FEWER = 1 << 18  # bytes of a request


async def check_repeats(service: Service, ticket: Ticket, fields: JsonObject) -> None:
    if ticket.size > _ALWAYS_FEWER:
        await service.compute(ticket, partial(_check, fields))


def _check(fields: JsonObject) -> None:
    sizes = {name: _size_of(value) for name, value in fields.items()}
    if sum(sizes.values()) > _MOST_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        problem = f"the reply repeats this field, and all that it repeats may take at most {_MOST_BYTES >> 20} MiB"
        raise RequestError(problem, param=largest, code="request_too_large", status=413)


def _size_of(value: object) -> int:
    """A very long number counts for more than its digits."""
    return max(len(encode_gradually(value)), weigh(value, _MOST_BYTES))
