"""Correct reasoning, text and tool calls from any open model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from descant.core.events import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    Event,
    Finish,
    ReasoningDelta,
    ReasoningEnd,
    ReasoningStart,
    TextDelta,
    TextEnd,
    TextStart,
    Usage,
)
from descant.core.reply import Reply, ToolCall, collect
from descant.core.tokens import TokenTable
from descant.errors import (
    ContextOverflowError,
    DescantError,
    EngineError,
    FormatError,
    ModelError,
    RequestError,
    SetupError,
)
from descant.formats import Format, get_format
from descant.parse import Parser

if TYPE_CHECKING:
    from descant.detect import detect_format
    from descant.model import Model
    from descant.prompt.rendered import Prompt
    from descant.rollout import Rollout

__all__ = [
    "ArgumentsDelta",
    "CallEnd",
    "CallStart",
    "ContextOverflowError",
    "DescantError",
    "EngineError",
    "Event",
    "Finish",
    "Format",
    "FormatError",
    "Model",
    "ModelError",
    "Parser",
    "Prompt",
    "ReasoningDelta",
    "ReasoningEnd",
    "ReasoningStart",
    "Reply",
    "RequestError",
    "Rollout",
    "SetupError",
    "TextDelta",
    "TextEnd",
    "TextStart",
    "TokenTable",
    "ToolCall",
    "Usage",
    "collect",
    "detect_format",
    "get_format",
]

# These bring Jinja and the tokenizer with them, which a program that only parses should not wait for.
_LAZY = {
    "Model": "descant.model",
    "Prompt": "descant.prompt.rendered",
    "Rollout": "descant.rollout",
    "detect_format": "descant.detect",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'descant' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
