"""The writers of the output items for what the server does itself: compaction, and the use of MCP tools."""

from descant.api.digest import Digest
from descant.api.responses.items import Frames
from descant.api.seal import Sealer
from descant.api.wire import new_id
from descant.core import events as ev
from descant.core.conversation import JsonObject
from descant.core.mcp import McpCall, McpTool


class ServerItems:
    """Adds items to a response's `output`. An item that takes time is the last one there until it is done."""

    def __init__(self, frames: Frames, output: list[JsonObject], digest: Digest | None, sealer: Sealer) -> None:
        self._frames = frames
        self._output = output
        self._digest = digest
        self._sealer = sealer

    def write(self, event: ev.ServerWork) -> bytes:
        match event:
            case ev.CompactionStart():
                added = self._add({"id": new_id("cmp_"), "type": "compaction", "encrypted_content": ""})
                return added + self._progress("compaction.compacting")
            case ev.CompactionEnd():
                assert self._digest is not None
                return self._finish(encrypted_content=self._digest.sealed(event.summary, self._sealer))
            case ev.McpListed():
                return self._write_listing(event)
            case ev.McpApprovalAsked():
                return self._add(_about(event.call) | {"type": "mcp_approval_request"}) + self._finish()
            case ev.McpCallStart():
                return self._open_call(event.call)
            case ev.McpCallEnd(failed=True):
                error = {"type": "mcp_tool_execution_error", "content": event.output}
                return self._progress("mcp_call.failed") + self._finish(status="failed", error=error)
            case ev.McpCallEnd():
                return self._progress("mcp_call.completed") + self._finish(status="completed", output=event.output)
        return b""

    def abandon(self) -> None:
        """Leave nothing that a later request would take for finished work."""
        last = self._output[-1] if self._output else {}
        if last.get("type") == "compaction" and not last["encrypted_content"]:
            self._output.pop()
        elif last.get("type") == "mcp_call" and last["status"] == "in_progress":
            unknown = "the response ended during this call, so its outcome is not known"
            last |= {"status": "incomplete", "error": {"type": "mcp_tool_execution_error", "content": unknown}}

    def _write_listing(self, listed: ev.McpListed) -> bytes:
        frames = self._add(
            {"id": new_id("mcpl_"), "type": "mcp_list_tools", "server_label": listed.server, "tools": []}
        )
        frames += self._progress("mcp_list_tools.in_progress")
        frames += self._progress("mcp_list_tools.completed")
        return frames + self._finish(tools=[_listed(tool) for tool in listed.tools])

    def _open_call(self, call: McpCall) -> bytes:
        item = _about(call) | {"type": "mcp_call", "arguments": "", "status": "in_progress"}
        frames = self._add(item | {"approval_request_id": call.approval_id, "output": None, "error": None})
        frames += self._progress("mcp_call.in_progress")
        frames += self._progress("mcp_call_arguments.delta", delta=call.arguments)
        self._output[-1]["arguments"] = call.arguments
        return frames + self._progress("mcp_call_arguments.done", arguments=call.arguments)

    def _add(self, item: JsonObject) -> bytes:
        self._output.append(item)
        return self._frames.write("response.output_item.added", output_index=len(self._output) - 1, item=item)

    def _progress(self, kind: str, **body: object) -> bytes:
        index = len(self._output) - 1
        return self._frames.write(f"response.{kind}", item_id=self._output[index]["id"], output_index=index, **body)

    def _finish(self, **fields: object) -> bytes:
        index = len(self._output) - 1
        self._output[index] |= fields
        return self._frames.write("response.output_item.done", output_index=index, item=self._output[index])


def _about(call: McpCall) -> JsonObject:
    return {"id": call.id, "server_label": call.server, "name": call.name, "arguments": call.arguments}


def _listed(tool: McpTool) -> JsonObject:
    about = {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
    return about | {"annotations": {"read_only": tool.read_only}}
