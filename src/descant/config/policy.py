"""What the operator decides for every request."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from descant.config.option import Option, check_types, flag_of
from descant.core.conversation import CallChecks, Conversation, Sampling
from descant.errors import SetupError

HistoryMode: TypeAlias = Literal["auto", "exact", "render"]

# The values that each may have, ends included.
_SAMPLING_RANGES = {
    "temperature": (0, 2),
    "top_p": (0, 1),
    "top_k": (0, 2**31 - 1),
    "min_p": (0, 1),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
    "repetition_penalty": (0.01, 2),
}


def _sampling(name: str) -> Option:
    return Option("Sampling", f"The {name} for requests that set none.", default_text="the model's")


class Policy(Struct, frozen=True, kw_only=True):
    """What the operator decides for every request."""

    calls: Annotated[
        Literal["live", "whole"],
        Option("Replies", "Whether arguments stream as they are written, or a call waits until it is whole.", "MODE"),
    ] = "live"
    call_checks: Annotated[
        CallChecks | None,
        Option(
            "Replies",
            "Give a bad call a second try, hold the markup and names of calls to a grammar, or pass on all as written.",
            "MODE",
            default_text="retry, but off for a replayed script",
        ),
    ] = None
    loop_limit: Annotated[
        int | None, Option("Replies", "End reasoning or calls that repeat more often than this.", least=1)
    ] = None
    strict_tools: Annotated[bool, Option("Replies", "Hold every call to its tool's schema.")] = False
    thinking_budget: Annotated[
        int | None, Option("Replies", "The most reasoning tokens, for requests that set no budget.", least=0)
    ] = None
    history: Annotated[
        HistoryMode, Option("Model", "When a prompt reuses the exact tokens of the model's earlier turns.", "MODE")
    ] = "auto"
    history_bytes: Annotated[
        int, Option("Model", "The memory for those tokens.", "MB", flag="--history-mb", least=1, in_megabytes=True)
    ] = 256 << 20  # about 600 conversations of 100,000 tokens
    max_held_tokens: Annotated[int, Option("Limits", "The most tokens of a reply that may wait unsent.", least=1)] = (
        262144
    )

    temperature: Annotated[float | None, _sampling("temperature")] = None
    top_p: Annotated[float | None, _sampling("top_p")] = None
    top_k: Annotated[int | None, _sampling("top_k")] = None
    min_p: Annotated[float | None, _sampling("min_p")] = None
    presence_penalty: Annotated[float | None, _sampling("presence penalty")] = None
    frequency_penalty: Annotated[float | None, _sampling("frequency penalty")] = None
    repetition_penalty: Annotated[float | None, _sampling("repetition penalty")] = None

    def __post_init__(self) -> None:
        check_types(self)
        if self.loop_limit is not None and self.loop_limit < 1:
            raise SetupError(f"{flag_of(self, 'loop_limit')}: expected 1 or more, got {self.loop_limit}")
        for name, value in _sampling_values(self).items():
            least, most = _SAMPLING_RANGES[name]
            if not least <= value <= most:
                raise SetupError(f"{flag_of(self, name)}: expected a number from {least} to {most}, got {value}")


def under_policy(conversation: Conversation, policy: Policy) -> Conversation:
    """Give a request the operator's rules for calls and reasoning."""
    if policy.strict_tools:
        conversation = replace(conversation, tools=tuple(replace(tool, strict=True) for tool in conversation.tools))
    if policy.calls == "whole":
        conversation = replace(conversation, whole_calls=True)
    if policy.call_checks and conversation.tools:
        conversation = replace(conversation, call_checks=policy.call_checks)
    if conversation.return_token_ids and conversation.call_checks == "retry":
        conversation = replace(conversation, call_checks="off")
    if conversation.thinking_budget is None and policy.thinking_budget is not None:
        conversation = replace(conversation, thinking_budget=policy.thinking_budget)
    return conversation


def default_sampling(policy: Policy, models_own: Sampling) -> Sampling:
    """Give the values for requests that set none: the operator's, or else those that the model's makers chose."""
    return replace(models_own, **_sampling_values(policy))


def _sampling_values(policy: Policy) -> dict[str, Any]:
    values = {name: getattr(policy, name) for name in _SAMPLING_RANGES}
    return {name: value for name, value in values.items() if value is not None}
