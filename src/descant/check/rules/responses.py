"""Responses: created, items that are each added, grown and done, then one terminal event.

An item is told three times: in deltas, in `output_item.done` and in the final `output`. Each client trusts a different
one, so all three must agree.
"""

from dataclasses import dataclass, field

from descant.check.reading import Reading
from descant.check.rules.errors import read_openai_error
from descant.check.rules.response_object import (
    CALL_ITEMS,
    Texts,
    check_item,
    check_response,
    read_ending,
    read_item,
    texts_of,
)
from descant.check.wire import Event, Json, objects, pick, string

read_error = read_openai_error

_ENDINGS = ("completed", "incomplete", "failed")
_IDENTITY = ("type", "id", "call_id", "name")
_PART_INDEXES = {"content_part": "content_index", "reasoning_summary_part": "summary_index"}
# For each family of deltas: the part that must be added first, and the key of the whole text in its `.done` event.
_FAMILIES = {
    "output_text": ("content_part", "text"),
    "refusal": ("content_part", "refusal"),
    "reasoning_text": ("content_part", "text"),
    "reasoning_summary_text": ("reasoning_summary_part", "text"),
    **{family: ("", key) for family, key in CALL_ITEMS.values()},
}


@dataclass
class _Item:
    opening: Event
    added: Json
    closing: Event | None = None
    deltas: Texts = field(default_factory=dict)
    parts: set[tuple[str, int]] = field(default_factory=set)
    awaiting_done: set[tuple[str, int]] = field(default_factory=set)

    @property
    def latest(self) -> Json:
        return _item_in(self.closing) if self.closing else self.added


def read_stream(reading: Reading, events: list[Event]) -> None:
    events = [event for event in events if event.text != "[DONE]"]
    if events and string(events[0].data, "type") != "response.created":
        reading.fault("no_start", "the stream does not open with response.created", events[0])
    stream = _Stream(reading)
    for event in events:
        stream.read(event)
    stream.finish(events[-1:])


def read_reply(reading: Reading, body: Event) -> None:
    check_response(reading, body.data, body)
    for item in objects(body.data, "output"):
        check_item(reading, item, body)
        read_item(reading, item, texts_of(item), body)
    if (status := string(body.data, "status")) in _ENDINGS:
        read_ending(reading, body.data, status, body)
    else:
        reading.fault("no_ending", f"the response's status is none of {', '.join(_ENDINGS)}", body)


@dataclass
class _Stream:
    reading: Reading
    items: list[_Item] = field(default_factory=list)
    sequence_number: int | None = None
    first_response: Event | None = None
    error: Event | None = None
    ending: Event | None = None

    def read(self, event: Event) -> None:
        self._check_framing(event)
        if self.ending:
            self.reading.fault("after_ending", "an event follows the terminal event", self.ending, event)
            return
        match string(event.data, "type").split("."):
            case ["response", "created" | "queued" | "in_progress"]:
                self._check_response(event)
            case ["response", status] if status in _ENDINGS:
                self._check_response(event)
                self.ending = event
            case ["response", "output_item", "added"]:
                self._add_item(event)
            case ["response", "output_item", "done"]:
                self._close_item(event)
            case ["response", part, "added" | "done" as step] if part in _PART_INDEXES:
                self._read_part(part, step, event)
            case ["response", family, "delta" | "done" as step] if family in _FAMILIES:
                self._read_text(family, step, event)
            case ["response", "reasoning", "delta" | "done" as step]:
                self.reading.warn("reasoning_name", "reasoning events lack the SDK's name, reasoning_text", event)
                self._read_text("reasoning_text", step, event)
            case ["error"]:
                read_error(self.reading, event)
                self.reading.require("error_shape", "the error event", event.data, {"message": str}, event)
                self.error = event
            case _:
                self.reading.warn("unknown_event", "an event's type is not part of this API", event)

    def finish(self, last: list[Event]) -> None:
        for item in self.items:
            texts = texts_of(item.latest) if item.closing else item.deltas
            read_item(self.reading, item.latest, texts, item.closing or item.opening)
        if self.ending is None:
            self.reading.fault("no_ending", "the stream ends without completed, incomplete or failed", *last)
            return
        response, status = _response_in(self.ending), self.ending.data["type"].removeprefix("response.")
        if response.get("status") != status:
            self.reading.fault("finish_reason", "the response's status is not that of its terminal event", self.ending)
        if (status == "failed") != (self.error is not None):
            self.reading.fault("error_shape", "a failure needs both an error event and response.failed", self.ending)
        if status != "failed":
            self._check_output(objects(response, "output"), self.ending)
        read_ending(self.reading, response, status, self.ending)

    def _check_framing(self, event: Event) -> None:
        if event.name is None:
            self.reading.warn("event_name", "an event has no event: line", event)
        elif event.name != event.data.get("type"):
            self.reading.fault("event_name", "the event: line differs from the data's type", event)
        previous, self.sequence_number = self.sequence_number, pick(event.data, "sequence_number", int)
        if self.sequence_number is None:
            self.reading.warn("sequence_number", "an event has no sequence_number", event)
        elif previous is not None and self.sequence_number != previous + 1:
            self.reading.warn("sequence_number", "sequence_number does not rise by one", event)

    def _check_response(self, event: Event) -> None:
        check_response(self.reading, _response_in(event), event)
        self.first_response = self.first_response or event
        if _response_in(event).get("id") != _response_in(self.first_response).get("id"):
            self.reading.fault("response_id", "the response's id changes", self.first_response, event)

    def _add_item(self, event: Event) -> None:
        item = _Item(event, _item_in(event))
        check_item(self.reading, item.added, event)
        if self.items and not self.items[-1].closing:
            self.reading.warn("interleaved", "an item is added before the one before it is done", event)
        if item.added.get("id") and any(known.added.get("id") == item.added["id"] for known in self.items):
            self.reading.fault("item_id", "two items have the same id", event)
        self._check_index(event, len(self.items))
        self.items.append(item)

    def _check_index(self, event: Event, position: int) -> None:
        if pick(event.data, "output_index", int) != position:
            self.reading.fault("output_index", "output_index is not the item's position in the output", event)

    def _item_for(self, event: Event, item_id: str) -> _Item:
        """The open item that an event is for. Any clue will do, so that one fault does not cause others."""
        unclosed = [(position, item) for position, item in enumerate(self.items) if not item.closing]
        by_id = [(position, item) for position, item in unclosed if item.added.get("id") == item_id]
        by_index = [(position, item) for position, item in unclosed if position == event.data.get("output_index")]
        if not (found := by_id or by_index):
            self.reading.fault("not_opened", "an event is for an item that is done, or was never added", event)
            self.items.append(_Item(event, {"id": item_id}))
            return self.items[-1]
        position, item = found[-1]
        self._check_index(event, position)
        if item_id != string(item.added, "id"):
            self.reading.fault("item_id", "an event's item id is not the one that was added", item.opening, event)
        return item

    def _read_part(self, part: str, step: str, event: Event) -> None:
        item = self._item_for(event, string(event.data, "item_id"))
        self.reading.require("event_fields", f"{part}.{step}", event.data, {"part": dict}, event)
        key = (part, self._part_index(part, event))
        if step == "added":
            item.parts.add(key)
            item.awaiting_done.add(key)
        else:
            item.awaiting_done.discard(key)

    def _part_index(self, part: str, event: Event) -> int:
        if not part:
            return 0
        self.reading.require("event_fields", "a part's event", event.data, {_PART_INDEXES[part]: int}, event)
        return pick(event.data, _PART_INDEXES[part], int) or 0

    def _read_text(self, family: str, step: str, event: Event) -> None:
        item = self._item_for(event, string(event.data, "item_id"))
        part, whole = _FAMILIES[family]
        index = self._part_index(part, event)
        if part and (part, index) not in item.parts:
            self.reading.fault("no_part", f"{family} comes without {part}.added", event)
        if family == "output_text":
            self.reading.prefer("optional_fields", "a text event", event.data, "logprobs", event)
        key, carrier = (family, index), "delta" if step == "delta" else whole
        self.reading.require("event_fields", f"{family}.{step}", event.data, {carrier: str}, event)
        text = string(event.data, carrier)
        if step == "delta":
            item.deltas[key] = item.deltas.get(key, "") + text
            item.awaiting_done.add(key)
        else:
            self._compare(family, item.deltas.get(key, ""), text, event)
            item.awaiting_done.discard(key)

    def _compare(self, family: str, streamed: str, whole: str, event: Event) -> None:
        if whole and not streamed:
            self.reading.fault("no_deltas", f"{family} arrives whole, without deltas", event)
        elif streamed != whole:
            self.reading.fault("deltas_disagree", f"the {family} deltas do not add up to the finished text", event)

    def _close_item(self, event: Event) -> None:
        done = _item_in(event)
        item = self._item_for(event, string(done, "id"))
        item.closing = event
        check_item(self.reading, done, event)
        if changed := [key for key in _IDENTITY if key in item.added and item.added[key] != done.get(key)]:
            self.reading.fault("item_id", f"{', '.join(changed)} differs between added and done", item.opening, event)
        texts = texts_of(done)
        for key in texts | item.deltas:
            self._compare(key[0], item.deltas.get(key, ""), texts.get(key, ""), event)
        for name, _ in sorted(item.awaiting_done):
            self.reading.warn("no_inner_done", f"an item is done without {name}.done", event)

    def _check_output(self, output: list[Json], ending: Event) -> None:
        if unclosed := [item.opening for item in self.items if not item.closing]:
            self.reading.fault("not_closed", "an item has no output_item.done", *unclosed)
        if len(output) != len(self.items):
            counts = f"{len(self.items)} items were streamed, but the final output has {len(output)}"
            self.reading.fault("final_output", counts, ending)
            return
        for item, final in zip(self.items, output, strict=True):
            check_item(self.reading, final, ending)
            if item.closing and _essence(item.latest) != _essence(final):
                self.reading.fault("final_output", "an item changes in the final output", item.closing, ending)


def _item_in(event: Event) -> Json:
    return pick(event.data, "item", dict) or {}


def _response_in(event: Event) -> Json:
    return pick(event.data, "response", dict) or {}


def _essence(item: Json) -> object:
    return [item.get(key) for key in _IDENTITY], texts_of(item)
