"""Events as a Responses stream. The response object is built on the way, so the two cannot disagree."""

import time
from collections.abc import Callable, Sequence

from descant.api.base import Options
from descant.api.digest import Digest
from descant.api.framing import Framing
from descant.api.responses.calls import call_writer
from descant.api.responses.items import Frames, ItemWriter, MessageWriter, ReasoningWriter
from descant.api.responses.server_items import ServerItems
from descant.api.responses.tools import Address
from descant.api.wire import openai_error
from descant.core import events as ev
from descant.core.conversation import JsonObject
from descant.errors import ContextOverflowError, DescantError


class ResponsesEncoder:
    def __init__(
        self,
        response: JsonObject,
        address: Callable[[str], Address],
        options: Options,
        *,
        live_summary: bool,
        digest: Digest | None = None,
    ) -> None:
        self._response = response
        self._address = address
        self._options = options
        self._live_summary = live_summary
        self._frames = Frames(options.framing)
        self._output: list[JsonObject] = []
        self._server_items = ServerItems(self._frames, self._output, digest, options.sealer)
        self._outcome: JsonObject = {}
        self._item: ItemWriter | None = None
        self._message_status = "completed"

    def start(self, prompt_ids: Sequence[int]) -> bytes:
        created = self._frames.write("response.created", response=self._response)
        self._response |= {"status": "in_progress"}
        return created + self.heartbeat()

    def feed(self, choice: int, events: list[ev.Event]) -> bytes:
        if len(events) == 1:
            return self._write(events[0])
        return b"".join(map(self._write, events))

    def extend(self, delta: ev.Delta) -> bytes:
        if self._item is None:
            return b""
        return self._item.write(delta.text)

    def heartbeat(self) -> bytes:
        """Write a real event, since Codex's idle timer does not see comment lines."""
        return self._frames.write("response.in_progress", response=self._response)

    def end(self) -> bytes:
        if self._outcome["status"] == "completed":
            return self._frames.write("response.completed", response=self.whole())
        return self._frames.write("response.incomplete", response=self.whole())

    def fail(self, error: DescantError) -> bytes:
        self._abandon(status="failed", error={"code": _failure_code(error), "message": str(error)})
        return _failure(self._options.framing, self.whole(), error, next(self._frames.numbers))

    def cancel(self) -> None:
        self._abandon(status="cancelled")

    def whole(self) -> JsonObject:
        return self._response | {"output": self._output} | self._outcome

    def _write(self, event: ev.Event) -> bytes:
        if isinstance(event, ev.DELTAS):
            return self.extend(event)
        frames = self._frames
        index = len(self._output)
        match event:
            case ev.ReasoningStart():
                return self._open(ReasoningWriter(frames, index, self._options, self._live_summary))
            case ev.TextStart():
                return self._open(MessageWriter(frames, index))
            case ev.CallStart():
                return self._open(call_writer(frames, index, event.id, self._address(event.name)))
            case ev.Logprobs() if isinstance(self._item, MessageWriter):
                self._item.set_logprobs(event.tokens)
            case ev.TextEnd():  # the item stays open: only what comes next tells its phase
                self._message_status = _item_status(event.status)
            case ev.ReasoningEnd() | ev.CallEnd():
                return self._close(_item_status(event.status))
            case ev.Finish():
                self._outcome = _outcome(event)
                return self._close_message("final_answer")
            case _ if isinstance(event, ev.ServerWork):
                return self._close_message("commentary") + self._server_items.write(event)
        return b""

    def _open(self, item: ItemWriter) -> bytes:
        closing = self._close_message("commentary")
        self._item = item
        self._output.append(item.item)
        return closing + item.open()

    def _close(self, status: str) -> bytes:
        item = self._item
        if item is None:
            return b""
        self._item = None
        return item.close(status)

    def _close_message(self, phase: str) -> bytes:
        if self._item:
            self._item.item["phase"] = phase
        return self._close(self._message_status)

    def _abandon(self, **outcome: object) -> None:
        """End the response early. An open item gets no `done` event, on which Codex would run a call."""
        if self._item:
            self._item.settle("incomplete")
        self._item = None
        self._server_items.abandon()
        self._outcome = {"usage": self._outcome.get("usage")} | outcome


def failure_frames(framing: Framing, response: JsonObject, first_sequence: int) -> bytes:
    """Make the end of the stream of a response that failed without writing one."""
    return _failure(framing, response, DescantError(response["error"]["message"]), first_sequence)


def error_frame(framing: Framing, error: DescantError, sequence: int) -> bytes:
    """Write an error event with its fields twice.

    The SDK's type has them at the top, but the SDK raises only if they are nested.
    """
    return Frames(framing, sequence).write(
        "error", code=error.code, message=str(error), param=error.param, **openai_error(error)
    )


def _failure(framing: Framing, response: JsonObject, error: DescantError, sequence: int) -> bytes:
    failed = Frames(framing, sequence + 1).write("response.failed", response=response)
    return error_frame(framing, error, sequence) + failed


def _failure_code(error: DescantError) -> str:
    if isinstance(error, ContextOverflowError):
        return error.code
    if error.status >= 500:
        return "server_error"
    return "invalid_prompt"


def _item_status(status: ev.CallStatus) -> str:
    if status == "truncated":
        return "incomplete"
    return "completed"


def _outcome(finish: ev.Finish) -> JsonObject:
    usage = finish.usage or ev.Usage()
    counts = {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.output_tokens,
    }
    if finish.reason == "length":
        return {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "usage": counts}
    return {"status": "completed", "completed_at": int(time.time()), "usage": counts}
