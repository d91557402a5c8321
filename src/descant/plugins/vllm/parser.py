"""Descant's parser as vLLM's unified parser, of which there is one for each reply."""

from collections.abc import Sequence
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaFunctionCall, DeltaMessage, DeltaToolCall, FunctionCall
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.openai.responses.utils import construct_tool_dicts, should_continue_final_message
from vllm.exceptions import VLLMValidationError
from vllm.parser import abstract_parser
from vllm.renderers.chat_utils import make_tool_call_id
from vllm.sampling_params import StructuredOutputsParams

from descant.core.conversation import Tool, TurnStart
from descant.errors import RequestError
from descant.model import Model
from descant.parse import Parser
from descant.plugins.loading import model_behind
from descant.plugins.pieces import CallPiece, Piece, Pieces, Reasoning, Text, text_of
from descant.plugins.turns import ENDING_TOKENS, grammar_for_calls, read_choice, read_functions, start_after


class UnifiedParser(abstract_parser.Parser):  # type: ignore[misc]
    always_adjust_request = True

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        self._model = model_behind(tokenizer)
        self._prompt_ids: Sequence[int] = ()
        self._reading: _Reading | None = None

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._prompt_ids = prompt_token_ids

    def adjust_request(self, request: Any) -> Any:
        """Keep the markers in the text, and have the engine enforce what the request demands of calls."""
        request.skip_special_tokens = False
        if hasattr(request, "spaces_between_special_tokens"):
            request.spaces_between_special_tokens = False
        try:
            grammar = grammar_for_calls(
                self._model,
                self._tools_of(request),
                read_choice(request.tool_choice, request.parallel_tool_calls),
                self._start_of(request),
                "structural_tag",
                has_own_grammar=_has_own_grammar(request),
            )
        except RequestError as error:
            raise VLLMValidationError(str(error), parameter=error.param) from None
        if grammar:
            request.structured_outputs = StructuredOutputsParams(structural_tag=grammar)
            request._grammar_from_parser = True
            _forget_plain_format(request)
        return request

    def is_reasoning_end(self, input_ids: list[int]) -> bool:
        return self.reasoning_parser is None or bool(self.reasoning_parser.is_reasoning_end(input_ids))

    def parse(
        self,
        model_output: str,
        request: Any,
        enable_auto_tools: bool = False,
        model_output_token_ids: Sequence[int] = (),
    ) -> tuple[str | None, str | None, list[Any] | None]:
        self._reading = self._begin(request, whole_calls=True, has_ids=bool(model_output_token_ids))
        pieces = self._reading.read(model_output, model_output_token_ids, finished=True)
        calls = [
            FunctionCall(id=self._new_id(piece.name), name=piece.name, arguments=piece.arguments)
            for piece in pieces
            if isinstance(piece, CallPiece)
        ]
        return text_of(pieces, Reasoning) or None, text_of(pieces, Text) or None, calls or None

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Any,
        prompt_token_ids: list[int] | None = None,
        *,
        finished: bool,
    ) -> Any:
        if self._reading is None:
            self._prompt_ids = prompt_token_ids or self._prompt_ids
            self._reading = self._begin(request, whole_calls=isinstance(request, ResponsesRequest))
        pieces = self._reading.read(delta_text, delta_token_ids, finished=finished)
        fields = {
            "reasoning": request.include_reasoning and text_of(pieces, Reasoning),
            "content": text_of(pieces, Text),
            "tool_calls": [self._delta_of(piece) for piece in pieces if isinstance(piece, CallPiece)],
        }
        present = {name: value for name, value in fields.items() if value}
        return DeltaMessage(**present) if present else None

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        """vLLM asks only about ids that it has had parsed."""
        return self._reading.reasoning_tokens if self._reading else 0

    def _begin(self, request: Any, *, whole_calls: bool, has_ids: bool = True) -> "_Reading":
        self._initialize_history_tool_call_cnt(request)
        start = self._start_of(request)
        if _has_own_grammar(request) and not self._waits_for_reasoning(request, start):
            start = "text"
        # vLLM leaves these out of the text, but not out of the ids.
        ends_early = bool(request.stop or getattr(request, "stop_token_ids", None))
        by_text = ends_early or not has_ids
        return _Reading(self._model, self._tools_of(request), start, by_text=by_text, whole_calls=whole_calls)

    def _waits_for_reasoning(self, request: Any, start: TurnStart) -> bool:
        """Say whether the engine lets the model reason before the client's grammar binds."""
        hides_reasoning = not request.include_reasoning and not isinstance(request, ResponsesRequest)
        return start == "reasoning" and self.reasoning_parser is not None and not hides_reasoning

    def _start_of(self, request: Any) -> TurnStart:
        if isinstance(request, ResponsesRequest):
            continued = should_continue_final_message(request.input)
        else:
            continued = request.continue_final_message
        return start_after_ids(self._model, self._prompt_ids, continued=continued)

    def _tools_of(self, request: Any) -> tuple[Tool, ...]:
        if self.tool_parser is None or not request.tools:
            return ()
        if isinstance(request, ResponsesRequest):
            return read_functions(construct_tool_dicts(request.tools, request.tool_choice))
        return read_functions(tool.model_dump() for tool in request.tools)

    def _delta_of(self, piece: CallPiece) -> Any:
        if piece.name is None:
            return DeltaToolCall(index=piece.index, function=DeltaFunctionCall(arguments=piece.arguments))
        function = DeltaFunctionCall(name=piece.name, arguments=piece.arguments)
        return DeltaToolCall(index=piece.index, id=self._new_id(piece.name), type="function", function=function)

    def _new_id(self, name: str | None) -> str:
        """vLLM's templates get the id back as it is, and some models need it in a shape that vLLM knows."""
        state = self._stream_state
        made: str = make_tool_call_id(state.tool_call_id_type, name, state.history_tool_call_cnt)
        state.history_tool_call_cnt += 1
        return made


class _Reading:
    """One reply on its way through the parser. It is read by its ids, unless only its text is right."""

    def __init__(
        self, model: Model, tools: tuple[Tool, ...], start: TurnStart, *, by_text: bool, whole_calls: bool
    ) -> None:
        self._stop_ids = model.tokens.stop_ids
        self._of_ids = Parser(model.format, tools, start=start, tokens=model.tokens)
        self._of_text = Parser(model.format, tools, start=start, tokens=model.tokens)
        self._by_text = by_text
        self._pieces = Pieces(whole_calls=whole_calls)
        self._stopped = False
        self._finished = False

    @property
    def reasoning_tokens(self) -> int:
        return self._of_ids.reasoning_tokens

    def read(self, text: str, ids: Sequence[int], *, finished: bool) -> list[Piece]:
        if self._finished:
            return []
        if ids:
            self._stopped = ids[-1] in self._stop_ids  # vLLM does not tell a parser why the output ended
        parser = self._of_ids
        events = parser.feed_tokens(ids)
        if self._by_text:
            parser = self._of_text
            events = parser.feed(text)
        if finished:
            self._finished = True
            events += parser.finish("stop" if self._stopped else "length")
        return self._pieces.take(events)


def start_after_ids(model: Model, ids: Sequence[int], *, continued: bool = False) -> TurnStart:
    """`ids` may be a view that cannot be sliced, and may hold rows that pad the output layer."""
    last = (ids[position] for position in range(max(len(ids) - ENDING_TOKENS, 0), len(ids)))
    known = [token for token in last if 0 <= token < len(model.tokens.pieces)]
    return start_after(model, model.tokens.decode(known), continued=continued)


def _has_own_grammar(request: Any) -> bool:
    return not request._grammar_from_parser and request.extract_structured_outputs() is not None


def _forget_plain_format(request: Any) -> None:
    """vLLM refuses a grammar beside any format on Responses, even that of plain text."""
    if isinstance(request, ResponsesRequest) and request.text is not None:
        request.text = request.text.model_copy(update={"format": None})
