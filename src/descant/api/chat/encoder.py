"""Events as Chat Completions chunks, and as a whole completion."""

import time
from collections.abc import Sequence
from functools import partial

from descant.api.chat.choice import ChoiceStyle, ChoiceWriter
from descant.api.framing import Framing
from descant.api.wire import new_id, openai_error
from descant.core import events as ev
from descant.core.conversation import JsonObject
from descant.errors import DescantError


class ChatEncoder:
    def __init__(self, model: str, framing: Framing, style: ChoiceStyle, *, choices: int, include_usage: bool) -> None:
        self._head = {"id": new_id("chatcmpl-"), "object": "", "created": int(time.time()), "model": model}
        self._include_usage = include_usage
        self._framing = framing
        self._token_ids = style.token_ids
        self._prompt: JsonObject = {}
        self._choices = [ChoiceWriter(partial(self._chunk, index), style) for index in range(choices)]
        self.extend = self._choices[0].extend

    def start(self, prompt_ids: Sequence[int]) -> bytes:
        if self._token_ids:
            self._prompt = {"prompt_token_ids": prompt_ids}
        role = {"delta": {"role": "assistant"}, "finish_reason": None}
        choices = range(len(self._choices))
        return b"".join(self._frame(choices=[{"index": index} | role], **self._prompt) for index in choices)

    def feed(self, choice: int, events: list[ev.Event]) -> bytes:
        write = self._choices[choice].write
        if len(events) == 1:
            return write(events[0])
        return b"".join(map(write, events))

    def heartbeat(self) -> bytes:
        return self._framing.keep_alive()

    def end(self) -> bytes:
        if not self._include_usage:
            return self._framing.done()
        return self._frame(choices=[], usage=self._usage()) + self._framing.done()

    def fail(self, error: DescantError) -> bytes:
        return self._framing.unnamed(openai_error(error))

    def whole(self) -> JsonObject:
        choices = [{"index": index} | choice.whole() for index, choice in enumerate(self._choices)]
        return self._head | {"object": "chat.completion", "choices": choices, "usage": self._usage()} | self._prompt

    def _chunk(self, index: int, delta: JsonObject, **rest: object) -> bytes:
        return self._frame(choices=[{"index": index, "delta": delta, "finish_reason": None} | rest])

    def _frame(self, **body: object) -> bytes:
        return self._framing.unnamed(self._head | {"object": "chat.completion.chunk"} | body)

    def _usage(self) -> JsonObject:
        usage = ev.Usage.of_choices([choice.usage for choice in self._choices])
        return {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.prompt_tokens + usage.output_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
