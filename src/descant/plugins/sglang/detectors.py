"""Descant's parser as SGLang's two detectors.

SGLang gives the output to the reasoning detector, and the text that this leaves to the tool detector. One parser must
see it all, so the first detector reads the whole turn, and hands on each piece of a call as JSON between two marks.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import msgspec
from sglang.srt.function_call import base_format_detector, core_types
from sglang.srt.parser import reasoning_parser

from descant.core.conversation import Tool, TurnStart
from descant.parse import Parser
from descant.plugins.loading import model_behind
from descant.plugins.pieces import CallPiece, Piece, Pieces, Reasoning, Text, text_of
from descant.plugins.turns import reasoning_markers

_MARK = "\ud800"  # a lone surrogate, which the parser never gives out as text


@dataclass
class TurnFacts:
    """The defaults are for the routes that parse a given text, of which nothing more is known."""

    tools: tuple[Tool, ...] = ()
    start: TurnStart = "turn"
    whole_calls: bool = False
    ending: Literal["stop", "length"] = "stop"


class ReasoningDetector(reasoning_parser.BaseReasoningFormatDetector):  # type: ignore[misc]
    def __init__(self, tokenizer: Any = None, tool_call_parser_active: bool = False, **_: Any) -> None:
        self._model = model_behind(tokenizer)
        super().__init__(*reasoning_markers(self._model.format), reasoning_default=None)
        self.facts = TurnFacts()
        self._hands_on_calls = tool_call_parser_active

    def detect_and_parse(self, text: str) -> Any:
        events = self._parser.feed(text) + self._parser.finish(self.facts.ending)
        return self._result(Pieces(whole_calls=True).take(events))

    def parse_streaming_increment(self, new_text: str) -> Any:
        return self._result(self._pieces.take(self._parser.feed(new_text)))

    def finish(self) -> Any:
        return self._result(self._pieces.take(self._parser.finish(self.facts.ending)))

    @property
    def _tools(self) -> tuple[Tool, ...]:
        return self.facts.tools if self._hands_on_calls else ()

    @cached_property
    def _parser(self) -> Parser:
        return Parser(self._model.format, self._tools, start=self.facts.start, tokens=self._model.tokens)

    @cached_property
    def _pieces(self) -> Pieces:
        return Pieces(whole_calls=self.facts.whole_calls)

    def _result(self, pieces: list[Piece]) -> Any:
        rest = "".join(self._handed_on(piece) for piece in pieces if not isinstance(piece, Reasoning))
        return reasoning_parser.StreamingParseResult(rest, text_of(pieces, Reasoning))

    def _handed_on(self, piece: Text | CallPiece) -> str:
        if isinstance(piece, Text):
            return piece.text
        if not self._tools:  # no tool detector follows, so a call can only be shown
            return (piece.name or "") + piece.arguments
        return _MARK + msgspec.json.encode(piece).decode() + _MARK


class ToolDetector(base_format_detector.BaseFormatDetector):  # type: ignore[misc]
    def __init__(self, tokenizer: Any = None) -> None:
        super().__init__()
        self._tokenizer = tokenizer
        self.incomplete_tool_call_indices: set[int] = set()

    def has_tool_call(self, text: str) -> bool:
        return _MARK in text

    def detect_and_parse(self, text: str, tools: list[Any]) -> Any:
        """Text without marks comes from the route /parse_function_call, and has not been read yet."""
        if self.has_tool_call(text):
            return self._result(_unpacked(text))
        model = model_behind(self._tokenizer)
        declared = [Tool(tool.function.name, parameters=tool.function.parameters or {}) for tool in tools]
        parser = Parser(model.format, declared, tokens=model.tokens)
        return self._result(Pieces(whole_calls=True).take(parser.feed(text) + parser.finish()))

    def parse_streaming_increment(self, new_text: str, tools: list[Any]) -> Any:
        return self._result(_unpacked(new_text))

    def parse_streaming_segments(self, new_text: str, tools: list[Any]) -> list[Any]:
        return [self._result([piece]) for piece in _unpacked(new_text)]

    def parses_required_natively(self) -> bool:
        """With this and the next answer SGLang writes no grammar, and leaves that to `hooks`."""
        return True

    def supports_structural_tag(self) -> bool:
        return False

    def structure_info(self) -> Any:
        raise NotImplementedError("SGLang asks this only of a detector that supports structural tags")

    def _result(self, pieces: list[Piece]) -> Any:
        calls = [piece for piece in pieces if isinstance(piece, CallPiece)]
        self.incomplete_tool_call_indices.update(call.index for call in calls if call.cut)
        items = [core_types.ToolCallItem(tool_index=c.index, name=c.name, parameters=c.arguments) for c in calls]
        return core_types.StreamingParseResult(normal_text=text_of(pieces, Text), calls=items)


def _unpacked(text: str) -> list[Piece]:
    pieces: list[Piece] = []
    for position, part in enumerate(text.split(_MARK)):
        if position % 2:
            pieces.append(msgspec.json.decode(part, type=CallPiece))
        elif part:
            pieces.append(Text(part))
    return pieces
