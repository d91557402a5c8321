"""The two parsers that vLLM's flags name. Both only stand for the unified parser, which reads the output.

A pair of ordinary parsers would get no ids for a reply that is not streamed, and no word of its end. vLLM has no
registry for unified parsers, but lets the parsers of response templates name one. So these two pass for such.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from vllm import reasoning
from vllm.parser import response_template

from descant.core.conversation import TurnStart
from descant.plugins import NAME
from descant.plugins.loading import model_behind
from descant.plugins.turns import reasoning_markers
from descant.plugins.vllm.parser import UnifiedParser, start_after_ids

_check_response_template = response_template.validate_tokenizer_response_template


class ToolParser(response_template.ResponseTemplateToolParser):  # type: ignore[misc]
    @classmethod
    def unified_parser_cls(cls) -> type[UnifiedParser]:
        return UnifiedParser


class ReasoningParser(response_template.ResponseTemplateReasoningParser):  # type: ignore[misc]
    """The engine asks this one when a client's own grammar, such as a JSON schema, starts to bind."""

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        reasoning.ReasoningParser.__init__(self, tokenizer, *args, **kwargs)
        self._model = model_behind(tokenizer)

    @classmethod
    def unified_parser_cls(cls) -> type[UnifiedParser]:
        return UnifiedParser

    @property
    def reasoning_start_str(self) -> str:
        return reasoning_markers(self._model.format)[0]

    @property
    def reasoning_end_str(self) -> str:
        return reasoning_markers(self._model.format)[1]

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        """Only reasoning that the prompt has opened is waited for, since the model may never open any."""
        return self._start_after(input_ids) != "reasoning"

    def is_reasoning_end_streaming(self, input_ids: Sequence[int], delta_ids: Iterable[int]) -> bool:
        return self._start_after(input_ids) in ("answer", "text")

    def _start_after(self, ids: Sequence[int]) -> TurnStart:
        return start_after_ids(self._model, ids)


def _check_unless_descant(tokenizer: Any, *, reasoning_parser: str | None, tool_parser: str | None) -> None:
    """Descant finds the format without a response template."""
    if NAME not in (reasoning_parser, tool_parser):
        _check_response_template(tokenizer, reasoning_parser=reasoning_parser, tool_parser=tool_parser)


response_template.validate_tokenizer_response_template = _check_unless_descant
