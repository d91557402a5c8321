"""Events as a Messages stream, and as a whole message."""

from collections.abc import Sequence

import msgspec

from descant.api.base import Options
from descant.api.digest import Digest
from descant.api.wire import TEXT, encode, new_id, template
from descant.core import events as ev
from descant.core.conversation import JsonObject
from descant.errors import DescantError

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_EDITS = {
    "results": ("clear_tool_uses_20250919", "cleared_tool_uses"),
    "reasoning": ("clear_thinking_20251015", "cleared_thinking_turns"),
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class MessagesEncoder:
    def __init__(self, model: str, options: Options, *, omit_thinking: bool, digest: Digest | None = None) -> None:
        self._id = new_id("msg_")
        self._model = model
        self._sealer = options.sealer
        self._frame = options.framing.named
        self._omit_thinking = omit_thinking
        self._digest = digest
        self._edits: JsonObject = {}
        self._blocks: list[JsonObject] = []
        self._pieces: list[str] = []
        self._delta: bytes | None = None
        self._stop: JsonObject = {"stop_reason": None, "stop_sequence": None, "stop_details": None, "container": None}
        self._usage = ev.Usage()

    def start(self, prompt_ids: Sequence[int]) -> bytes:
        self._usage = ev.Usage(len(prompt_ids))
        return self._frame({"type": "message_start", "message": self.whole()})

    def feed(self, choice: int, events: list[ev.Event]) -> bytes:
        if len(events) == 1:
            return self._write(events[0])
        return b"".join(map(self._write, events))

    def extend(self, delta: ev.Delta) -> bytes:
        self._pieces.append(delta.text)
        if not self._delta:
            return b""
        return self._delta % encode(delta.text)

    def heartbeat(self) -> bytes:
        return self._frame({"type": "ping"})

    def end(self) -> bytes:
        delta = self._frame({"type": "message_delta", "delta": self._stop, "usage": self._counts()} | self._edits)
        return delta + self._frame({"type": "message_stop"})

    def fail(self, error: DescantError) -> bytes:
        return self._frame(error_body(error))

    def whole(self) -> JsonObject:
        head = {"id": self._id, "type": "message", "role": "assistant", "model": self._model, "content": self._blocks}
        usage = self._counts() | {"cache_creation": None, "inference_geo": None, "service_tier": None}
        return head | self._stop | {"usage": usage} | self._edits

    def _write(self, event: ev.Event) -> bytes:
        if isinstance(event, ev.DELTAS):
            return self.extend(event)
        match event:
            case ev.ReasoningStart():
                return self._open_thinking()
            case ev.TextStart():
                return self._open({"type": "text", "text": "", "citations": None}, {"type": "text_delta", "text": TEXT})
            case ev.CallStart():
                block = {
                    "type": "tool_use",
                    "id": event.id,
                    "name": event.name,
                    "input": {},
                    "caller": {"type": "direct"},
                }
                return self._open(block, {"type": "input_json_delta", "partial_json": TEXT})
            case ev.ReasoningEnd():
                return self._close_thinking()
            case ev.TextEnd():
                return self._close(text="".join(self._pieces))
            case ev.CallEnd(status="ok" | "repaired"):
                return self._close(input=msgspec.Raw("".join(self._pieces)))  # as written, so numbers keep their digits
            case ev.CallEnd():
                return self._close()
            case ev.Finish():
                self._stop["stop_reason"] = _STOP_REASONS[event.reason]
                if event.reason == "stop" and event.stop_string is not None:
                    self._stop |= {"stop_reason": "stop_sequence", "stop_sequence": event.stop_string}
                if event.reason == "stop" and self._has_only_compacted():
                    self._stop["stop_reason"] = "compaction"
                self._usage = event.usage or self._usage
            case _ if isinstance(event, ev.ServerWork):
                return self._write_server_work(event)
        return b""

    def _write_server_work(self, event: ev.ServerWork) -> bytes:
        match event:
            case ev.Cleared():
                kind, field = _EDITS[event.what]
                edits = self._edits.setdefault("context_management", {"applied_edits": []})["applied_edits"]
                edits.append({"type": kind, field: event.count, "cleared_input_tokens": event.tokens})
            case ev.CompactionStart():
                return self._open({"type": "compaction", "content": None, "encrypted_content": None}, None)
            case ev.CompactionEnd():
                assert self._digest is not None
                fields = {"content": event.summary, "encrypted_content": self._digest.sealed("", self._sealer)}
                return self._block_frame("delta", delta={"type": "compaction_delta"} | fields) + self._close(**fields)
            case ev.McpCallStart(call=call):
                block = {"type": "mcp_tool_use", "id": call.id, "name": call.name, "server_name": call.server}
                frames = self._open(block | {"input": {}}, {"type": "input_json_delta", "partial_json": TEXT})
                return frames + self._write(ev.ArgumentsDelta(call.arguments)) + self._write(ev.CallEnd("ok"))
            case ev.McpCallEnd():
                result = {"type": "mcp_tool_result", "tool_use_id": self._blocks[-1]["id"], "is_error": event.failed}
                return self._open(result | {"content": [{"type": "text", "text": event.output}]}, None) + self._close()
        return b""

    def _has_only_compacted(self) -> bool:
        return [block["type"] for block in self._blocks] == ["compaction"]

    def _open(self, block: JsonObject, delta: JsonObject | None) -> bytes:
        self._blocks.append(block)
        self._pieces = []
        self._delta = None
        if delta:
            self._delta = template(self._block_frame("delta", delta=delta))
        return self._block_frame("start", content_block=block)

    def _open_thinking(self) -> bytes:
        block = {"type": "thinking", "thinking": "", "signature": ""}
        if self._omit_thinking:
            return self._open(block, None)
        return self._open(block, {"type": "thinking_delta", "thinking": TEXT})

    def _close_thinking(self) -> bytes:
        text = "".join(self._pieces)
        signature = self._sealer.seal(text)
        frame = self._block_frame("delta", delta={"type": "signature_delta", "signature": signature})
        if self._omit_thinking:
            text = ""
        return frame + self._close(thinking=text, signature=signature)

    def _close(self, **content: object) -> bytes:
        self._blocks[-1] |= content
        return self._block_frame("stop")

    def _block_frame(self, kind: str, **body: object) -> bytes:
        return self._frame({"type": f"content_block_{kind}", "index": len(self._blocks) - 1} | body)

    def _counts(self) -> JsonObject:
        usage = self._usage
        return {
            "input_tokens": usage.prompt_tokens - usage.cached_tokens,  # unlike OpenAI's count
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
            "server_tool_use": None,
        }


def error_body(error: DescantError) -> JsonObject:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error")
    if error.status >= 500:
        kind = "api_error"
    report: JsonObject = {"type": kind, "message": str(error), "code": error.code}
    if error.code.startswith("thread_"):  # the SDK looks here for the errors from which it recovers
        report["details"] = {"error_code": error.code}
    return {"type": "error", "error": report}
