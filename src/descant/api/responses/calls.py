"""The writers of the output items that are calls."""

import json

from descant.api.custom_input import CustomInput
from descant.api.responses.client_tools import CLIENT_TOOLS, ClientTool
from descant.api.responses.items import Frames, ItemWriter
from descant.api.responses.tools import Address
from descant.api.wire import new_id
from descant.core.conversation import JsonObject
from descant.core.surrogates import without_lone_escapes


def call_writer(frames: Frames, index: int, call_id: str, address: Address) -> ItemWriter:
    if address.kind == "function":
        return CallWriter(frames, index, call_id, address)
    if address.kind == "custom":
        return CustomCallWriter(frames, index, call_id, address)
    return ClientCallWriter(frames, index, call_id, CLIENT_TOOLS[address.kind])


class CallWriter(ItemWriter):
    _type = "function_call"
    _prefix = "fc_"
    _field = "arguments"

    def __init__(self, frames: Frames, index: int, call_id: str, address: Address) -> None:
        item = {"id": new_id(self._prefix), "type": self._type, "call_id": call_id, "name": address.name}
        if address.namespace:
            item["namespace"] = address.namespace
        super().__init__(frames, index, item | self._content(""))

    def _open_body(self) -> bytes:
        self._delta = self._template(f"{self._type}_{self._field}")
        return b""

    def _close_body(self) -> bytes:
        return self._frame(f"{self._type}_{self._field}.done", **self._content("".join(self._pieces)))

    def _content(self, text: str) -> JsonObject:
        return {self._field: text}


class CustomCallWriter(CallWriter):
    _type = "custom_tool_call"
    _prefix = "ctc_"
    _field = "input"

    def __init__(self, frames: Frames, index: int, call_id: str, address: Address) -> None:
        super().__init__(frames, index, call_id, address)
        self._input = CustomInput()

    def write(self, text: str) -> bytes:
        return self._write_input(self._input.feed(text))

    def _close_body(self) -> bytes:
        return self._write_input(self._input.finish()) + super()._close_body()

    def _write_input(self, text: str) -> bytes:
        if not text:
            return b""
        return super().write(text)


class ClientCallWriter(ItemWriter):
    """Writes a call to a tool that OpenAI defines. It has no deltas, and only calls that are whole come here."""

    def __init__(self, frames: Frames, index: int, call_id: str, client_tool: ClientTool) -> None:
        item = {"id": new_id(client_tool.id_prefix), "type": client_tool.item_type, "call_id": call_id}
        if client_tool.item_type == "tool_search_call":
            item["execution"] = "client"
        super().__init__(frames, index, item)
        self._client_tool = client_tool

    def open(self) -> bytes:
        return b""

    def write(self, text: str) -> bytes:
        self._pieces.append(text)
        return b""

    def _open_body(self) -> bytes:
        return b""

    def _close_body(self) -> bytes:
        self.settle("in_progress")
        return self._announce("added")

    def _content(self, text: str) -> JsonObject:
        arguments = json.loads(without_lone_escapes(text or "{}"))
        return {self._client_tool.field: self._client_tool.to_field(arguments)}
