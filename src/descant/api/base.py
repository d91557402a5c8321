"""What every API provides: a request read into a Conversation, and an encoder for its events."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, Protocol, TypeAlias, TypeVar

from descant.api.framing import SSE, Framing
from descant.api.seal import Sealer
from descant.core.conversation import Conversation, JsonObject
from descant.core.events import Delta, Event
from descant.core.intake import Intake
from descant.core.mcp import McpUse
from descant.core.shortening import Clearing, Compaction
from descant.errors import DescantError

ApiName: TypeAlias = Literal["chat", "responses", "messages"]


@dataclass(frozen=True)
class Options:
    """How requests are read and replies are written, whatever a request says."""

    sealer: Sealer = field(default_factory=Sealer)
    reasoning_field: Literal["reasoning", "reasoning_content"] = "reasoning"
    reasoning_events: Literal["openai", "open-responses"] = "openai"
    framing: Framing = SSE
    mcp_servers: Mapping[str, str] = field(default_factory=dict)  # URLs, each by itself or by the tool it stands for


class Encoder(Protocol):
    """Writes one reply. Each method but `whole` gives the frames to send, and all are called even if none are sent.

    `start` comes first, then any number of `feed`, `extend` and `heartbeat`, and last `end` or `fail`.
    """

    @property
    def extend(self) -> Callable[[Delta], bytes]:
        """What feeds the first choice one delta, in fewer steps than `feed`."""

    def start(self, prompt_ids: Sequence[int]) -> bytes: ...

    def feed(self, choice: int, events: list[Event]) -> bytes: ...

    def heartbeat(self) -> bytes: ...

    def end(self) -> bytes:
        """Give the frames that tell a client it has the whole reply."""

    def fail(self, error: DescantError) -> bytes: ...

    def whole(self) -> JsonObject:
        """Give the reply for a client that does not stream. It is made from the same events."""


E = TypeVar("E", bound=Encoder, covariant=True)


@dataclass(frozen=True)
class Request(Generic[E]):
    conversation: Conversation
    encoder: E
    stream: bool
    choices: int = 1
    intake: Intake = field(default_factory=Intake)  # what the request holds that is left out
    clearings: Sequence[Clearing] = ()
    compaction: Compaction | None = None
    mcp: McpUse | None = None
