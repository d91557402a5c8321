"""The writers of output items. Each builds its item from the very deltas that it sends."""

from abc import ABC, abstractmethod
from itertools import count

from descant.api.base import Options
from descant.api.framing import Framing
from descant.api.wire import NUMBER, TEXT, encode, new_id, openai_logprob, template
from descant.core.conversation import JsonObject
from descant.core.events import Logprob

_REASONING_EVENTS = {"openai": "reasoning_text", "open-responses": "reasoning"}


class Frames:
    """Numbers the events of one response."""

    def __init__(self, framing: Framing, first: int = 0) -> None:
        self.frame = framing.named
        self.numbers = count(first)

    def write(self, type: str, **body: object) -> bytes:
        return self.frame({"type": type, "sequence_number": next(self.numbers)} | body)


class ItemWriter(ABC):
    def __init__(self, frames: Frames, index: int, item: JsonObject) -> None:
        self.item = item | {"status": "in_progress"}
        self._frames = frames
        self._numbers = frames.numbers
        self._index = index
        self._pieces: list[str] = []
        self._delta = b""

    def open(self) -> bytes:
        return self._announce("added") + self._open_body()

    def write(self, text: str) -> bytes:
        self._pieces.append(text)
        return self._delta % (next(self._numbers), encode(text))

    def close(self, status: str) -> bytes:
        body = self._close_body()
        self.settle(status)
        return body + self._announce("done")

    def settle(self, status: str) -> None:
        """Put what has been sent into the item."""
        self.item |= self._content("".join(self._pieces)) | {"status": status}

    @abstractmethod
    def _open_body(self) -> bytes: ...

    @abstractmethod
    def _close_body(self) -> bytes: ...

    @abstractmethod
    def _content(self, text: str) -> JsonObject: ...

    def _announce(self, what: str) -> bytes:
        return self._frames.write(f"response.output_item.{what}", output_index=self._index, item=self.item)

    def _frame(self, type: str, **body: object) -> bytes:
        return self._frames.write(f"response.{type}", item_id=self.item["id"], output_index=self._index, **body)

    def _template(self, type: str, **body: object) -> bytes:
        head = {"type": f"response.{type}.delta", "sequence_number": NUMBER, "item_id": self.item["id"]}
        return template(self._frames.frame(head | {"output_index": self._index} | body | {"delta": TEXT}))


class MessageWriter(ItemWriter):
    def __init__(self, frames: Frames, index: int) -> None:
        super().__init__(frames, index, {"id": new_id("msg_"), "type": "message", "role": "assistant", "content": []})
        self._logprobs: list[JsonObject] = []

    def set_logprobs(self, tokens: tuple[Logprob, ...]) -> None:
        """Set the log probabilities of the next delta."""
        logprobs = [openai_logprob(token) for token in tokens]
        self._logprobs += logprobs
        self._delta = self._template("output_text", content_index=0, logprobs=logprobs)

    def _open_body(self) -> bytes:
        self.set_logprobs(())
        return self._frame("content_part.added", content_index=0, part=self._part(""))

    def _close_body(self) -> bytes:
        text = "".join(self._pieces)
        done = self._frame("output_text.done", content_index=0, text=text, logprobs=self._logprobs)
        return done + self._frame("content_part.done", content_index=0, part=self._part(text))

    def _content(self, text: str) -> JsonObject:
        return {"content": [self._part(text)]}

    def _part(self, text: str) -> JsonObject:
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": self._logprobs}


class ReasoningWriter(ItemWriter):
    """Clients keep different fields, so the text goes out as content, as summary and sealed.

    The summary streams beside the content where the request asked for one, and otherwise follows it whole.
    """

    def __init__(self, frames: Frames, index: int, options: Options, live_summary: bool) -> None:
        super().__init__(frames, index, {"id": new_id("rs_"), "type": "reasoning", "summary": [], "content": []})
        self._sealer = options.sealer
        self._live_summary = live_summary
        self._event = _REASONING_EVENTS[options.reasoning_events]
        self._delta = self._template(self._event, content_index=0)
        self._summary_delta = self._template("reasoning_summary_text", summary_index=0)

    def write(self, text: str) -> bytes:
        self._pieces.append(text)
        frame = self._delta % (next(self._numbers), encode(text))
        if self._live_summary:
            return frame + self._summary(text)
        return frame

    def _open_body(self) -> bytes:
        frame = self._frame("content_part.added", content_index=0, part={"type": "reasoning_text", "text": ""})
        if self._live_summary:
            return frame + self._summary_part("added", "")
        return frame

    def _close_body(self) -> bytes:
        text = "".join(self._pieces)
        frames = self._frame(f"{self._event}.done", content_index=0, text=text)
        frames += self._frame("content_part.done", content_index=0, part={"type": "reasoning_text", "text": text})
        if not self._live_summary:
            frames += self._summary_part("added", "") + self._summary(text)
        frames += self._frame("reasoning_summary_text.done", summary_index=0, text=text)
        return frames + self._summary_part("done", text)

    def _content(self, text: str) -> JsonObject:
        return {
            "summary": [{"type": "summary_text", "text": text}],
            "content": [{"type": "reasoning_text", "text": text}],
            "encrypted_content": self._sealer.seal(text),
        }

    def _summary(self, text: str) -> bytes:
        return self._summary_delta % (next(self._numbers), encode(text))

    def _summary_part(self, what: str, text: str) -> bytes:
        return self._frame(
            f"reasoning_summary_part.{what}", summary_index=0, part={"type": "summary_text", "text": text}
        )
