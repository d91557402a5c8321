"""The fields with which a Messages request asks for its conversation to be made shorter."""

from typing import Annotated, Literal

from msgspec import Meta

from descant.core.intake import Intake, Wire
from descant.core.shortening import Clearing, ClearReasoning, ClearResults, Compaction
from descant.core.validate import Objects
from descant.errors import RequestError

# Anthropic's defaults.
_CLEARING_TOKENS = 100_000
_COMPACTION_TOKENS = 150_000
_RESULTS_KEPT = 3


class ContextManagement(Wire):
    edits: Objects | None = None


class CompactNow(Wire):
    type: Literal["summarize"]
    instructions: str | None = None


class _Amount(Wire):
    value: Annotated[int, Meta(ge=0)]


class _Trigger(_Amount):
    type: Literal["input_tokens", "tool_uses"]


class _ClearToolUses(Wire):
    trigger: _Trigger | None = None
    keep: _Amount | None = None
    clear_at_least: _Amount | None = None
    exclude_tools: list[str] | None = None
    clear_tool_inputs: bool | list[str] | None = None


class _ClearThinking(Wire):
    keep: _Amount | None = None


class _Compact(Wire):
    trigger: _Amount | None = None
    instructions: str | None = None
    pause_after_compaction: bool | None = None


def read_edits(
    management: ContextManagement | None, now: CompactNow | None, intake: Intake
) -> tuple[list[Clearing], Compaction | None]:
    if now and management:
        raise RequestError("this cannot be combined with context_management", param="compaction")
    if now:
        return [], Compaction(instructions=now.instructions or "")
    clearings: dict[str, Clearing] = {}
    compaction = None
    for index, edit in enumerate((management or ContextManagement()).edits or ()):
        path = f"context_management.edits[{index}]"
        kind = str(edit.get("type"))
        if kind in clearings:
            raise RequestError("each kind of edit can be given only once", param=f"{path}.type")
        if kind == "compact_20260112":
            compaction = _compaction(intake.read(edit, _Compact, path))
        elif kind == "clear_tool_uses_20250919":
            clearings[kind] = _clear_results(intake.read(edit, _ClearToolUses, path))
        elif kind != "clear_thinking_20251015":
            intake.ignore(f"{path}.{kind}")
        elif edit.get("keep") not in ("all", {"type": "all"}):
            keep = intake.read(edit, _ClearThinking, path).keep
            clearings[kind] = ClearReasoning(keep.value if keep else 1)
    return list(clearings.values()), compaction


def _compaction(edit: _Compact) -> Compaction:
    threshold = edit.trigger.value if edit.trigger else _COMPACTION_TOKENS
    return Compaction(threshold, not edit.pause_after_compaction, edit.instructions or "")


def _clear_results(edit: _ClearToolUses) -> ClearResults:
    trigger = edit.trigger or _Trigger(_CLEARING_TOKENS, "input_tokens")
    inputs = edit.clear_tool_inputs
    return ClearResults(
        most_tokens=trigger.value if trigger.type == "input_tokens" else None,
        most_calls=trigger.value if trigger.type == "tool_uses" else None,
        keep=edit.keep.value if edit.keep else _RESULTS_KEPT,
        at_least_tokens=edit.clear_at_least.value if edit.clear_at_least else 0,
        except_tools=frozenset(edit.exclude_tools or ()),
        with_arguments=frozenset(inputs) if isinstance(inputs, list) else bool(inputs),
    )
