"""What a trace file holds. Users keep these files, so fields may be added here but never renamed or retyped.

No class from the rest of Descant appears in it: those are free to change. docs/traces.md describes each field.
"""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

VERSION = 1
FAULT_KINDS = ("error", "invalid", "cut", "undeclared", "schema", "leak", "ignored")

TokenId: TypeAlias = Annotated[int, Meta(ge=-(2**31), lt=2**32)]
Count: TypeAlias = Annotated[int, Meta(ge=0, lt=2**53)]
Seconds: TypeAlias = Annotated[float, Meta(ge=0)]
Piece: TypeAlias = str | list[Annotated[int, Meta(ge=0, le=255)]]  # text, or bytes that are not whole characters


class _Part(Struct, omit_defaults=True):
    pass


class Resolved(_Part):
    """What the store added to a request."""

    history: list[dict[str, Any]]  # the items behind `previous_response_id`, or the messages of a thread
    input: list[dict[str, Any]] | None  # with its references looked up, if it had any
    store: bool
    fields: dict[str, Any] = {}  # those that a thread's first request set


class Unreadable(_Part):
    """A body that is no JSON object, or is beyond the limits on one."""

    text: str
    size: Count  # of the whole body, in bytes
    shortened: bool = False


class Request(_Part):
    api: Literal["chat", "responses", "messages"]
    body: dict[str, Any]
    resolved: Resolved | None = None
    ignored: list[str] = []  # the paths of fields that were left out
    skipped_tools: list[str] = []
    unreadable: Unreadable | None = None  # and then `body` is empty


class Server(_Part):
    version: str
    model: str
    engine: str
    reasoning_field: Literal["reasoning", "reasoning_content"]
    reasoning_events: Literal["openai", "open-responses"]


class Vocabulary(_Part):
    """All the control tokens, and only those others that occur."""

    controls: dict[str, TokenId]
    stop_ids: list[TokenId]
    pieces: dict[TokenId, Piece]


class Rules(_Part):
    """What held for the request, once the server's options had been applied to it."""

    max_tokens: Count
    thinking_budget: Count | None
    whole_calls: bool
    strict_tools: list[str]
    max_held_tokens: Count
    call_checks: Literal["off", "markup", "retry"] = "off"
    loop_limit: Annotated[int, Meta(ge=1)] | None = None


class Logprob(_Part):
    token: Piece
    logprob: float | None  # JSON has no -Infinity
    top: list["Logprob"] = []


class Ending(_Part):
    reason: Literal["stop", "length"]
    cached_tokens: Count = 0
    exact: bool = True
    output_tokens: Count | None = None


class Batch(_Part):
    at: Seconds  # since the request arrived
    ids: list[TokenId]
    forced: bool = False  # written by Descant, ahead of a request to the engine
    logprobs: list[Logprob] = []
    ending: Ending | None = None
    cached_tokens: Count = 0
    prompt_tokens: Count = 0  # the engine's count, with the images expanded


class Block(_Part):
    """A block's events with its deltas joined, which is the same at any batching. A call's text is its arguments."""

    kind: Literal["reasoning", "text", "call"]
    text: str
    status: str  # "open" if it never ended
    id: str = ""
    name: str = ""
    repairs: list[str] = []


class Reply(_Part):
    """A finished turn, after stop strings and the rules for calls."""

    reasoning: str
    content: str
    calls: list[Block]
    finish_reason: str
    output_tokens: Count
    reasoning_tokens: Count


class Turn(_Part):
    batches: list[Batch]
    events: list[Block]  # the parser's
    reply: Reply | None


class SecondTry(Turn):
    """A turn that follows one whose last call was bad, and was not passed on."""

    cause: str
    start: Literal["turn", "reasoning", "answer", "text", "calls"]
    max_tokens: Count


class Choice(Turn):
    second_tries: list[SecondTry] = []

    @property
    def turns(self) -> list[Turn]:
        return [self, *self.second_tries]


class PromptImage(_Part):
    """`prompt_ids[start:stop]` is the placeholder that stands for it."""

    start: Count
    stop: Count
    digest: str  # of its base64, by which it is found in the request
    base64: str = ""  # only if the request does not hold it


class Generation(_Part):
    format: str  # as a TOML file, which has a version of its own
    vocabulary: Vocabulary
    prompt_ids: list[TokenId]
    start: Literal["turn", "reasoning", "answer", "text"]
    rules: Rules
    choices: Annotated[list[Choice], Meta(min_length=1)]
    images: list[PromptImage] = []


def batch_ids(choices: list[Choice]) -> list[list[TokenId]]:
    turns = [turn for choice in choices for turn in choice.turns]
    return [batch.ids for turn in turns for batch in turn.batches]


class Error(_Part):
    status: int
    code: str
    message: str
    param: str | None = None


class MintedItem(_Part):
    """An item of a response, or a block of a message."""

    type: str
    id: str = ""
    seal: str = ""


class Minted(_Part):
    """What the reply was given at random or from the clock. The ids of its calls are in their blocks."""

    id: str
    created: int | None = None
    completed: int | None = None
    items: list[MintedItem] = []


class Fault(_Part):
    kind: str  # one of FAULT_KINDS, to which a later release may add
    problem: str
    tool: str = ""
    tried_again: bool = False  # so the client never saw it


class Trace(_Part, kw_only=True):
    descant_trace: int
    id: str
    time: str
    seconds: Seconds
    server: Server
    request: Request
    status: int | None  # of the HTTP response; a stream can still fail after 200
    error: Error | None
    generation: Generation | None  # none if the request was refused
    minted: Minted | None = None
    faults: list[Fault] | None = None  # none in a trace from before they were noted
