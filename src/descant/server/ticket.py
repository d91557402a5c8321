"""What the server knows of a request, however it came: whose it is, how large, and how it went."""

import asyncio
import logging
import re
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from descant.api import Encoder
from descant.api.wire import new_id
from descant.core.bulk import Tree
from descant.core.conversation import Routing
from descant.core.events import Usage
from descant.core.waits import UnwantedError
from descant.errors import DescantError, RequestError
from descant.runner import Job
from descant.server.served_model import ServedModel
from descant.trace import layout

T = TypeVar("T")

logger = logging.getLogger("descant")

_UNWINDING_SECONDS = 0.1  # by when all else has let go of a request that is over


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
    trees: list[Tree] = field(default_factory=list)  # of JSON that would take long to free
    skipped_tools: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()  # the paths of fields that were left out
    traced: layout.Request | None = None  # only while the server records

    model: ServedModel | None = None
    jobs: list[Job] = field(default_factory=list)  # one for each round
    is_plain: bool = True  # it is one round, whose reply is the client's
    has_run_tools: bool = False  # so that sending it again could do their work twice
    is_accepted: bool = False  # it has passed every check
    encoder: Encoder | None = None  # which writes the reply
    first_token_at: float | None = None
    status: int | None = None  # once the response has begun
    error: DescantError | None = None
    stopped_by: DescantError | None = None  # ends whatever waits for the client or the store

    @property
    def usage(self) -> Usage:
        return Usage.total([job.usage for job in self.jobs])

    def routed(self, routing: Routing) -> Routing:
        """Add what lets an engine's logs and spans be matched with this request."""
        return replace(routing, request_id=self.id, traceparent=self.traceparent)

    def unless_stopped(self, work: Callable[[], T]) -> T:
        """Do work that has waited for a thread, for as long as anyone wants it."""
        with suppress(UnwantedError):
            if not self.stopped_by:
                return work()
        assert self.stopped_by is not None
        raise self.stopped_by

    def release(self) -> None:
        """Let go of what a request that is over has held."""
        if self.error:  # its frames hold the request and this ticket, which only the garbage collector would free
            self.error.__traceback__ = self.error.__context__ = self.error.__cause__ = None
        for tree in self.trees:
            asyncio.get_running_loop().call_later(_UNWINDING_SECONDS, tree.free_in_background)

    def note_skipped_tools(self, kinds: Sequence[str]) -> None:
        self.skipped_tools = tuple(map(_fit_for_a_header, kinds))
        if kinds:
            names = ", ".join(self.skipped_tools)
            logger.warning("%s: skipped hosted tools that Descant cannot run: %s", self.id, names)

    def note_ignored(self, paths: Sequence[str], cause: str = "") -> None:
        names = tuple(map(_fit_for_a_header, paths))
        self.ignored += names
        if names:
            logger.warning(
                "%s: ignored what Descant does not serve: %s%s", self.id, ", ".join(names), cause and f" ({cause})"
            )


def _fit_for_a_header(name: str) -> str:
    return re.sub(r"[^\w.\[\]-]", "_", name, flags=re.ASCII)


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
