"""What the server knows of a request, however it came: whose it is, how large, and how it went."""

import logging
import time
import traceback
from dataclasses import dataclass, field

from descant.api import Encoder
from descant.api.wire import new_id
from descant.errors import DescantError, RequestError
from descant.runner import Job
from descant.trace import layout

logger = logging.getLogger("descant")


class Abandoned(RequestError):
    """Nobody wants the reply any more. The status is nginx's for this; no client ever sees it."""

    status = 499
    code = "abandoned"


@dataclass(eq=False, slots=True)
class Ticket:
    method: str
    id: str = field(default_factory=lambda: new_id("req_"))
    started: float = field(default_factory=time.monotonic)
    route: str = ""  # the route's pattern, which unlike the path holds nothing of the client's
    owner: str = ""
    traceparent: str = ""  # the client's place in a distributed trace
    size: int = 0  # of the request in bytes, with all that it draws from the store
    skipped_tools: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()  # the paths of fields that were left out
    traced: layout.Request | None = None  # only while the server records

    job: Job | None = None
    encoder: Encoder | None = None  # which writes the reply
    first_token_at: float | None = None
    status: int | None = None  # once the response has begun
    error: DescantError | None = None
    stopped_by: DescantError | None = None  # ends whatever waits for the client or the store


def as_reported(error: Exception) -> DescantError:
    """Any other exception is a bug. The log says where it arose, but not its message, which may quote a prompt."""
    if isinstance(error, DescantError):
        return error
    places = []
    for link in _chain_of(error):
        frames = "".join(traceback.format_tb(link.__traceback__))
        places.append(f"{type(link).__name__}\n{frames}")
    logger.error("a request failed unexpectedly with %s", "after ".join(places))
    return DescantError("the server failed unexpectedly; its log has the cause")


def _chain_of(error: BaseException) -> list[BaseException]:
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or link.__context__
    return chain
