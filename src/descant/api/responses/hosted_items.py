"""What the tools of another server leave in a conversation that began there.

Refusing these items would block every later turn, and skipping them would lose what the tools found. So each is read
as a call, a result or both.
"""

from descant.api import foreign
from descant.api.transcript import Transcript
from descant.core.chat_shapes import arguments_text
from descant.core.content import Content
from descant.core.conversation import Call, JsonObject

# Each of these holds a call and its result. The value names the fields that are the result.
_WHOLE_USES = {
    "web_search_call": ("results",),
    "file_search_call": ("results",),
    "code_interpreter_call": ("outputs",),
    "image_generation_call": ("error",),
    "mcp_call": ("output", "error"),
}
_CALLS = ("computer_call", "clock_call", "program", "video_metadata_call", "video_read_call")
_RESULTS = {
    "clock_call_output": "output",
    "program_output": "result",
    "video_metadata_call_output": "output",
    "video_read_call_output": "output",
}
# An approval that was given is followed by its call, and a list of tools is of no use without their server.
_RECORDS = ("mcp_list_tools", "mcp_approval_request", "mcp_approval_response", "reasoning_deadline")
_NO_ARGUMENTS = frozenset(
    {"type", "id", "call_id", "status", "execution", "caller", "fingerprint", "container_id", "result"}
)

KINDS = frozenset((*_WHOLE_USES, *_CALLS, *_RESULTS, *_RECORDS))


def read_hosted_item(kind: str, item: JsonObject, transcript: Transcript) -> bool:
    """Add an item to the transcript, and say whether all that a model could use of it went in."""
    call_id = str(item.get("call_id") or item.get("id") or "")
    if kind in _RECORDS:
        return False
    if kind in _RESULTS:
        transcript.add_hosted_result(call_id, Content(foreign.as_text(item.get(_RESULTS[kind]))))
        return True
    result_fields = _WHOLE_USES.get(kind, ())
    transcript.add_call(_call(kind, item, call_id, result_fields))
    if result_fields:
        found = [foreign.as_text(item[name]) for name in result_fields if item.get(name)]
        status = f"Status: {item.get('status') or 'completed'}. The result itself was not kept."
        transcript.add_hosted_result(call_id, Content("\n".join(found) or status))
    return not item.get("result")  # a generated image


def _call(kind: str, item: JsonObject, call_id: str, result_fields: tuple[str, ...]) -> Call:
    if kind == "mcp_call":
        return Call(call_id, str(item.get("name") or kind), arguments_text(item.get("arguments")))
    arguments = {name: value for name, value in item.items() if name not in _NO_ARGUMENTS and name not in result_fields}
    return Call(call_id, kind.removesuffix("_call"), foreign.as_text(arguments))
