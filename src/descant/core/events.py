"""What the parser says about a turn.

Events are append-only. A block (reasoning, text or call) starts, grows by deltas and ends; blocks never overlap, so a
delta belongs to the block that started last. One `Finish` comes after the last block.
"""

from collections.abc import Sequence
from typing import Literal, Self, TypeAlias

from msgspec import Struct
from msgspec.structs import astuple

from descant.core.mcp import McpCall, McpTool

BlockStatus: TypeAlias = Literal["ok", "truncated"]
CallStatus: TypeAlias = Literal["ok", "repaired", "invalid", "truncated"]
FinishReason: TypeAlias = Literal["stop", "length", "tool_calls"]
Repair: TypeAlias = Literal[
    "control_character",
    "escape",
    "literal",
    "comma",
    "missing_closer",
    "missing_wrapper",
    "encoded_arguments",
    "misplaced_member",
    "name",
    "markup",
    "null",
]


class _Value(Struct, frozen=True, gc=False, tag=True):
    pass


class ReasoningStart(_Value, frozen=True):
    pass


class ReasoningDelta(_Value, frozen=True):
    text: str


class ReasoningEnd(_Value, frozen=True):
    status: BlockStatus = "ok"


class TextStart(_Value, frozen=True):
    pass


class TextDelta(_Value, frozen=True):
    text: str


class TextEnd(_Value, frozen=True):
    status: BlockStatus = "ok"


class CallStart(_Value, frozen=True):
    index: int
    id: str
    name: str


class ArgumentsDelta(_Value, frozen=True):
    """A piece of the open call's arguments, as JSON text."""

    text: str


class CallEnd(_Value, frozen=True):
    """After `ok` and `repaired` the arguments are one JSON object; after the others they are not valid JSON."""

    status: CallStatus
    repairs: tuple[Repair, ...] = ()


class Logprob(Struct, frozen=True):
    """One token's log probability, and the likeliest tokens in its place."""

    token: bytes
    logprob: float
    top: tuple["Logprob", ...] = ()


class Logprobs(_Value, frozen=True):
    """The tokens behind the next TextDelta. Only the server sends it: before every one, where a request asks."""

    tokens: tuple[Logprob, ...]


class Tokens(_Value, frozen=True):
    """The ids behind the events that follow. Only the server sends it, where a request asks for token ids.

    Ids that were not `sampled` are ones that Descant wrote on the model's behalf.
    """

    ids: tuple[int, ...]
    sampled: bool
    logprobs: tuple[Logprob, ...] = ()  # one for each id, if the request asks for those too


class Cleared(_Value, frozen=True):
    """The server has removed old results or reasoning from the prompt, as the request asked."""

    what: Literal["results", "reasoning"]
    count: int
    tokens: int


class CompactionStart(_Value, frozen=True):
    pass


class CompactionEnd(_Value, frozen=True):
    summary: str


class McpListed(_Value, frozen=True):
    server: str
    tools: tuple[McpTool, ...]


class McpApprovalAsked(_Value, frozen=True):
    call: McpCall


class McpCallStart(_Value, frozen=True):
    call: McpCall


class McpCallEnd(_Value, frozen=True):
    output: str
    failed: bool = False


class Usage(Struct, frozen=True, gc=False):
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0

    @classmethod
    def total(cls, usages: Sequence[Self]) -> Self:
        return cls(*map(sum, zip(*map(astuple, usages), strict=True)))

    @classmethod
    def of_choices(cls, usages: Sequence[Self]) -> Self:
        """Sum several replies to one prompt, which counts once."""
        return cls(
            usages[0].prompt_tokens,
            min(usage.cached_tokens for usage in usages),
            sum(usage.output_tokens for usage in usages),
            sum(usage.reasoning_tokens for usage in usages),
        )


class Finish(_Value, frozen=True):
    """The turn is over. Only the server fills in `usage` and `stop_string`."""

    reason: FinishReason
    usage: Usage | None = None
    stop_string: str | None = None


Delta: TypeAlias = ReasoningDelta | TextDelta | ArgumentsDelta
DELTAS = (ReasoningDelta, TextDelta, ArgumentsDelta)  # for isinstance, which is slower on a union
# What the server does between the model's turns. No parser makes these.
ServerWork: TypeAlias = (
    Cleared | CompactionStart | CompactionEnd | McpListed | McpApprovalAsked | McpCallStart | McpCallEnd
)
Event: TypeAlias = (
    ReasoningStart
    | ReasoningDelta
    | ReasoningEnd
    | TextStart
    | TextDelta
    | TextEnd
    | CallStart
    | ArgumentsDelta
    | CallEnd
    | Logprobs
    | Tokens
    | ServerWork
    | Finish
)
