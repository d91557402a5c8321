"""One line of JSON for each request. It holds nothing that a client or a model wrote."""

import logging
from collections import Counter
from datetime import UTC, datetime

from msgspec.structs import asdict

from descant.api.wire import encode
from descant.core.conversation import JsonObject
from descant.errors import EngineError, StoreError
from descant.server.ticket import Ticket

logger = logging.getLogger("descant.requests")

_POLLED = ("/health", "/metrics")


def log_request(ticket: Ticket, ended: float) -> None:
    level = logging.DEBUG if ticket.route in _POLLED and not ticket.error else logging.INFO
    if logger.isEnabledFor(level):
        logger.log(level, encode(_describe(ticket, ended)).decode())


def _describe(ticket: Ticket, ended: float) -> JsonObject:
    line: JsonObject = {
        "time": datetime.now(UTC),
        "id": ticket.id,
        "method": ticket.method,
        "route": ticket.route,
        "status": ticket.status,
        "seconds": round(ended - ticket.started, 4),
    }
    if ticket.model:
        line["model"] = ticket.model.name
    if ticket.first_token_at:
        line["first_token_seconds"] = round(ticket.first_token_at - ticket.started, 4)
    jobs = ticket.jobs
    if jobs:
        line |= asdict(ticket.usage)
        line["finish"] = ",".join(reply.finish.reason for reply in jobs[-1].replies if reply.finish) or None
        line["calls"] = dict(Counter(end.status for job in jobs for end in job.call_ends()))
    if len(jobs) > 1:
        line["rounds"] = len(jobs)
    if second_tries := [cause for job in jobs for cause in job.second_tries()]:
        line["second_tries"] = second_tries
    if loops := sum(job.loops for job in jobs):
        line["loops_ended"] = loops
    error = ticket.error
    if error:
        line["error"] = error.code
        if isinstance(error, EngineError | StoreError):  # other messages may quote the request or the output
            line["cause"] = str(error)
    return line
