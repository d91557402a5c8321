"""The events of one choice, as the deltas of its chunks and as its whole message."""

from collections.abc import Callable
from typing import NamedTuple

from descant.api.custom_input import CustomInput
from descant.api.wire import TEXT, encode, openai_logprob, template
from descant.core import events as ev
from descant.core.conversation import JsonObject
from descant.core.reply import ToolCall, collect


class ChoiceStyle(NamedTuple):
    reasoning_field: str
    logprobs: bool
    custom_tools: frozenset[str]  # the names of those that take free text
    legacy_calls: bool  # the request declared `functions`, so a call goes in `function_call`
    token_ids: bool
    tokens_as_ids: bool  # log probabilities spell each token as `token_id:N`


class ChoiceWriter:
    __slots__ = ("_chunk", "_delta", "_events", "_fields", "_input", "_logprobs", "_style", "_write_delta", "usage")

    def __init__(self, chunk: Callable[..., bytes], style: ChoiceStyle) -> None:
        self.usage = ev.Usage()
        self._chunk = chunk
        self._style = style
        self._events: list[ev.Event] = []
        self._fields: set[str] = set()  # those of the message that have been written to
        self._delta = b""
        self._write_delta: Callable[[str], bytes] | None = None  # where filling in `_delta` is not enough
        self._logprobs: list[JsonObject] = []
        self._input = CustomInput()

    def extend(self, delta: ev.Delta) -> bytes:
        self._events.append(delta)
        if self._write_delta:
            return self._write_delta(delta.text)
        return self._delta % encode(delta.text)

    def write(self, event: ev.Event) -> bytes:
        if isinstance(event, ev.DELTAS):
            return self.extend(event)
        self._events.append(event)
        match event:
            case ev.ReasoningStart():
                return self._open(self._style.reasoning_field)
            case ev.TextStart():
                return self._open("content")
            case ev.CallStart():
                return self._open_call(event)
            case ev.CallEnd() if self._write_delta:
                self._write_delta = None
                return self._text(self._input.finish())
            case ev.Logprobs() if event.tokens:
                self._logprobs = [openai_logprob(token) for token in event.tokens]
                self._write_delta = self._text_with_logprobs
            case ev.Tokens():
                return self._chunk({}, **self._token_fields([event]))
            case ev.Finish():
                return self._finish(event)
        return b""

    def whole(self) -> JsonObject:
        reply = collect(self._events)
        message = reply.as_message(self._style.reasoning_field) | {"refusal": None}
        if reply.tool_calls and self._style.legacy_calls:
            del message["tool_calls"]
            message["function_call"] = reply.tool_calls[0].as_chat()["function"]
        elif reply.tool_calls:
            message["tool_calls"] = [self._whole_call(call) for call in reply.tool_calls]
        logprobs = None
        if self._style.logprobs:
            tokens = (token for event in self._events if isinstance(event, ev.Logprobs) for token in event.tokens)
            logprobs = {"content": [openai_logprob(token) for token in tokens], "refusal": None}
        choice = {"message": message, "logprobs": logprobs, "finish_reason": self._reason(reply.finish_reason)}
        if self._style.token_ids:
            choice |= self._token_fields([event for event in self._events if isinstance(event, ev.Tokens)])
        return choice

    def _token_fields(self, runs: list[ev.Tokens]) -> JsonObject:
        """Give the fields that have one entry for each token, markup included."""
        ids = [token for run in runs for token in run.ids]
        fields: JsonObject = {"token_ids": ids, "sampled_mask": [int(run.sampled) for run in runs for _ in run.ids]}
        if not self._style.logprobs:
            return fields
        entries = [openai_logprob(entry) for run in runs for entry in run.logprobs]
        if self._style.tokens_as_ids:
            entries = [entry | {"token": f"token_id:{token}"} for entry, token in zip(entries, ids, strict=True)]
        return fields | {"logprobs": {"content": entries, "refusal": None}}

    def _open(self, field: str) -> bytes:
        """Start a block. A message has one field for all blocks of a kind, so a newline joins them."""
        self._delta = template(self._chunk({field: TEXT}))
        if field in self._fields:
            return self._text("\n")
        self._fields.add(field)
        return b""

    def _open_call(self, call: ev.CallStart) -> bytes:
        self._fields.add("tool_calls")
        if self._style.legacy_calls:
            self._delta = template(self._chunk({"function_call": {"arguments": TEXT}}))
            return self._chunk({"function_call": {"name": call.name, "arguments": ""}})
        place = {"index": call.index}
        growth: JsonObject = {"function": {"arguments": TEXT}}
        if call.name in self._style.custom_tools:
            growth = {"custom": {"input": TEXT}}
            self._input = CustomInput()
            self._write_delta = self._custom_input
        self._delta = template(self._chunk({"tool_calls": [place | growth]}))
        return self._chunk({"tool_calls": [place | self._whole_call(ToolCall(call.id, call.name))]})

    def _whole_call(self, call: ToolCall) -> JsonObject:
        if call.name not in self._style.custom_tools:
            return call.as_chat()
        reader = CustomInput()
        text = reader.feed(call.arguments) + reader.finish()
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": text}}

    def _finish(self, finish: ev.Finish) -> bytes:
        self.usage = finish.usage or self.usage
        delta = {}
        if self._fields.isdisjoint(("content", "tool_calls")):
            delta["content"] = ""
        return self._chunk(delta, finish_reason=self._reason(finish.reason))

    def _reason(self, reason: ev.FinishReason | None) -> str | None:
        if reason == "tool_calls" and self._style.legacy_calls:
            return "function_call"
        return reason

    def _text(self, text: str) -> bytes:
        if not text:
            return b""
        return self._delta % encode(text)

    def _custom_input(self, arguments: str) -> bytes:
        return self._text(self._input.feed(arguments))

    def _text_with_logprobs(self, text: str) -> bytes:
        self._write_delta = None
        return self._chunk({"content": text}, logprobs={"content": self._logprobs, "refusal": None})
