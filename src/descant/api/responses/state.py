"""The parts of a Responses request that concern the store, and items as the store keeps and lists them."""

import hashlib
from collections.abc import Iterable

from msgspec import Struct

from descant.api.wire import new_id
from descant.core.conversation import JsonObject
from descant.core.heavy_json import encode_gradually
from descant.core.validate import Objects

_ID_PREFIXES = {
    "message": "msg_",
    "reasoning": "rs_",
    "function_call": "fc_",
    "function_call_output": "fco_",
    "custom_tool_call": "ctc_",
    "custom_tool_call_output": "ctco_",
}


class _Named(Struct):
    id: str


class Links(Struct):
    """What the server must know of a request before the rest can be read."""

    input: str | Objects | None = None
    previous_response_id: str | None = None
    store: bool | None = None
    background: bool | None = None
    conversation: str | _Named | None = None

    @property
    def conversation_id(self) -> str | None:
        if isinstance(self.conversation, _Named):
            return self.conversation.id
        return self.conversation

    @property
    def items(self) -> list[JsonObject]:
        if isinstance(self.input, str):
            return [{"role": "user", "content": self.input}]
        return self.input or []


def referenced_id(item: JsonObject) -> str | None:
    """Give the id that an item stands for, if it is a reference. A reference may leave out its type."""
    is_reference = item.get("type") == "item_reference" or (item.get("type") is None and "role" not in item)
    if is_reference and item.get("id"):
        return str(item["id"])
    return None


def identified(items: Iterable[JsonObject], first_position: int) -> list[JsonObject]:
    """Give each item a type and an id.

    A missing id follows from the item's place and content. So a client that resends its whole history sends the
    same items each time, and the store keeps them once.
    """
    named = []
    for position, item in enumerate(items, first_position):
        item = item | {"type": item.get("type") or "message"}
        if not (item.get("id") and isinstance(item["id"], str)):
            digest = hashlib.sha256(encode_gradually([position, item])).hexdigest()[:32]
            item["id"] = _ID_PREFIXES.get(item["type"], "item_") + digest
        named.append(item)
    return named


def with_new_ids(items: Iterable[JsonObject]) -> list[JsonObject]:
    """Give each item a type, and a random id unless it has one. In a conversation, equal items are not the same."""
    named = []
    for item in items:
        item = item | {"type": item.get("type") or "message"}
        if not (item.get("id") and isinstance(item["id"], str)):
            item["id"] = new_id(_ID_PREFIXES.get(item["type"], "item_"))
        named.append(item)
    return named


def listed(item: JsonObject) -> JsonObject:
    """Put an input item in the full form that the list of input items promises."""
    full = item | {"status": item.get("status") or "completed"}
    if item["type"] == "reasoning":
        full["summary"] = item.get("summary") or []
    if item["type"] == "message":
        content = item.get("content") or ""
        if isinstance(content, str):
            content = [content]
        full["content"] = [_part(part, item["role"]) for part in content]
    return full


def _part(part: JsonObject | str, role: str) -> JsonObject:
    if isinstance(part, str):
        part = {"text": part}
    if "text" not in part:
        return part
    if role == "assistant":
        return {"annotations": []} | part | {"type": "output_text"}
    return part | {"type": "input_text"}
