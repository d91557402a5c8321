"""Each parser, called as its own server calls it.

A driver takes a turn and does beforehand whatever is not parsing: validating the request, decoding tokens for the
parsers that need text. `start` is the set-up that each request costs; `read` feeds a stretch of tokens, one a call.
"""

import importlib.util
import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

import descant
from benchmarks.parsers.families import TOOLS, Answer, Family, Turn
from benchmarks.parsers.stand_ins import absent
from benchmarks.peers import HARMONY_FOLDER
from descant.core.tool_shapes import read_tools


def _request(turn: Turn) -> dict[str, Any]:
    switches = {"enable_thinking": turn.thinking, "thinking": turn.thinking}
    messages = [{"role": "user", "content": "Go."}]
    return {"model": "m", "messages": messages, "stream": True, "tools": TOOLS, "chat_template_kwargs": switches}


def _answer(reasoning: Iterable[Any], text: Iterable[Any], calls: Iterable[tuple[int, Any, Any]]) -> Answer:
    """Add up deltas as a client does."""
    names, arguments = defaultdict(str), defaultdict(str)
    for index, name, piece in calls:
        names[index] += name or ""
        arguments[index] += piece or ""
    whole = tuple((names[index], json.loads(arguments[index])) for index in sorted(names))
    return Answer("".join(filter(None, reasoning)).strip(), "".join(filter(None, text)).strip(), whole)


class Descant:
    def __init__(self, family: Family, turn: Turn) -> None:
        self._family, self._turn, self._events = family, turn, []
        self._tools = read_tools(TOOLS)
        self.steps = [[token] for token in turn.ids]

    def start(self) -> None:
        family, reasoning = self._family, self._turn.starts_in_reasoning
        self._parser = descant.Parser(family.format, self._tools, starts_in_reasoning=reasoning, tokens=family.tokens)

    def read(self, steps: list[Any], last: bool) -> None:
        parser, events = self._parser, self._events
        for ids in steps:
            events += parser.feed_tokens(ids)
        if last:
            events += parser.finish("stop")

    def answer(self) -> Answer:
        reply = descant.collect(self._events)
        calls = ((index, call.name, call.arguments) for index, call in enumerate(reply.tool_calls))
        return _answer([reply.reasoning], [reply.content], calls)


class Vllm:
    def __init__(self, family: Family, turn: Turn) -> None:
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
        from vllm.entrypoints.openai.chat_completion.stream_processor import ChatStreamProcessor

        self._tokenizer, self._parser_class = _vllm_parser(family)
        self._processor_class, self._prompt_ids, self._deltas = ChatStreamProcessor, turn.prompt_ids, []
        self._request = ChatCompletionRequest(**_request(turn))
        skips = self._adjust(ChatCompletionRequest(**_request(turn))).skip_special_tokens
        skipped = {family.tokens.controls[spelling] for spelling in family.special.split() if skips}
        pairs = zip(turn.ids, turn.texts, strict=True)
        self.steps = [("" if token in skipped else text, [token], None) for token, text in pairs]
        self.steps[-1] = ("", turn.ids[-1:], "stop")

    def start(self) -> None:
        request, parser = self._adjust(self._request), self._parser(self._request)
        self._processor = self._processor_class(request, parser, enable_auto_tools=True, parser_cls=type(parser))

    def read(self, steps: list[Any], last: bool) -> None:
        processor, deltas, prompt_ids = self._processor, self._deltas, self._prompt_ids
        for text, ids, finish in steps:
            deltas.append(processor.step(text, ids, finish, prompt_ids).delta)

    def answer(self) -> Answer:
        deltas = list(filter(None, self._deltas))
        calls = [(c.index, c.function.name, c.function.arguments) for d in deltas for c in d.tool_calls if c.function]
        return _answer((delta.reasoning for delta in deltas), (delta.content for delta in deltas), calls)

    def _parser(self, request: Any) -> Any:
        return self._parser_class(self._tokenizer, request.tools, chat_template_kwargs=request.chat_template_kwargs)

    def _adjust(self, request: Any) -> Any:
        """vLLM makes a first parser while it renders the prompt, which may change the request."""
        parser = self._parser(request)
        parser.set_prompt_token_ids(self._prompt_ids)
        return parser.adjust_request(request)


@cache
def _vllm_parser(family: Family) -> tuple[Any, Any]:
    from vllm.parser.parser_manager import ParserManager
    from vllm.tokenizers.hf import get_cached_tokenizer

    tokenizer, (reasoning, tools) = get_cached_tokenizer(family.tokenizer), family.vllm
    is_harmony = family.name == "harmony"
    return tokenizer, ParserManager.get_parser(tools, reasoning, True, is_harmony=is_harmony, tokenizer=tokenizer)


class Sglang:
    def __init__(self, family: Family, turn: Turn) -> None:
        request_class, self._reasoning_class, self._calls_class = _sglang_classes()
        self._family, self._turn, self._request = family, turn, request_class(**_request(turn))
        self._reasoning, self._segments = [], []
        self.steps = [(text, False) for text in turn.texts]
        # The one stop token that SGLang's detokenizer keeps.
        self.steps[-1] = ("<|call|>" if family.name == "harmony" and turn.answer.calls else "", True)

    def start(self) -> None:
        (reasoning, calls), request, tokenizer = self._family.sglang, self._request, self._family.tokenizer
        self._first = reasoning and self._reasoning_class(
            reasoning, True, self._turn.thinking, request, tokenizer=tokenizer, tool_call_parser_active=True
        )
        self._second = self._calls_class(request.tools, calls, tokenizer=tokenizer)

    def read(self, steps: list[Any], last: bool) -> None:
        first, second, thoughts, segments = self._first, self._second, self._reasoning, self._segments
        for text, finished in steps:
            if first:
                thought, text = first.parse_stream_chunk(text)
                thoughts.append(thought)
                if finished:
                    thought, rest = first.parse_stream_end()
                    thoughts.append(thought)
                    text = (text or "") + (rest or "")
            segments += second.parse_stream_segments(text, finished=finished)

    def answer(self) -> Answer:
        calls = ((call.tool_index, call.name, call.parameters) for _, calls in self._segments for call in calls)
        return _answer(self._reasoning, (text for text, _ in self._segments), calls)


@cache
def _sglang_classes() -> tuple[Any, Any, Any]:
    for module in ("torch._inductor.compile_fx", "torch.utils.flop_counter", "transformers.processing_utils"):
        importlib.import_module(module)  # these look for the packages below, and must not find stand-ins
    with absent("triton", "torchvision"):
        from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
        from sglang.srt.function_call.function_call_parser import FunctionCallParser
        from sglang.srt.parser.reasoning_parser import ReasoningParser
    return ChatCompletionRequest, ReasoningParser, FunctionCallParser


class OpenaiHarmony:
    """Only the least that a server must ask of it for each token: process it, and fetch the delta."""

    def __init__(self, family: Family, turn: Turn) -> None:
        self._harmony, self._encoding = _openai_harmony()
        self.steps, self._deltas = turn.ids, []

    def start(self) -> None:
        self._parser = self._harmony.StreamableParser(self._encoding, self._harmony.Role.ASSISTANT)

    def read(self, steps: list[Any], last: bool) -> None:
        parser, deltas = self._parser, self._deltas
        for token in steps:
            parser.process(token)
            deltas.append(parser.last_content_delta)

    def answer(self) -> Answer:
        messages = [(m.recipient, m.channel, m.content[0].text) for m in self._parser.messages]
        calls = ((i, to.removeprefix("functions."), text) for i, (to, _, text) in enumerate(messages) if to)
        reasoning = (text for _, channel, text in messages if channel == "analysis")
        return _answer(reasoning, (text for _, channel, text in messages if channel == "final"), calls)


@cache
def _openai_harmony() -> tuple[Any, Any]:
    spec = importlib.util.spec_from_file_location("upstream_harmony", HARMONY_FOLDER / "openai_harmony/__init__.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module, module.load_harmony_encoding("HarmonyGptOss")


def drivers(family: Family) -> dict[str, Any]:
    known = {"Descant": Descant, "vLLM": Vllm, "SGLang": Sglang}
    return known | ({"openai-harmony": OpenaiHarmony} if family.name == "harmony" else {})
