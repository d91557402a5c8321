"""`response.steer`: what a user says while a response is at work. That one ends as it would, and the next gets it."""

from dataclasses import dataclass, field
from itertools import count

from descant.api.responses import Links
from descant.api.wire import encode, new_id
from descant.core.conversation import JsonObject
from descant.core.validate import convert
from descant.errors import RequestError
from descant.server.sockets.events import Create, framing_of
from descant.server.sockets.memory import Memory

MOST_STEERS = 32  # that wait on one connection
_LONGEST_ID = 256
_FIELDS = {"type", "previous_response_id", "input"}
_MESSAGE_FIELDS = {"type", "role", "content"}
_RESULT_TYPES = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "shell_call": "shell_call_output",
    "local_shell_call": "local_shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "tool_search_call": "tool_search_output",
}


@dataclass(frozen=True)
class _Steer:
    id: str
    input: str | list[JsonObject]
    size: int


@dataclass
class _Target:
    """A response that is at work, or that has ended and left steers for the next."""

    response_id: str
    create: Create | None  # while it is at work
    steers: list[_Steer] = field(default_factory=list)
    successor: Create | None = None


class Steering:
    """The steers of one connection. The methods that give bytes give the events to send."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._by_lane: dict[str | None, _Target] = {}
        self._numbers = count()

    def accept(self, event: JsonObject, most_bytes: int) -> bytes:
        """Queue a steer, or raise RequestError, which `refuse` turns into an event."""
        _check(event)
        response_id = event["previous_response_id"]
        lane = self._lane_of(response_id)
        target = self._by_lane.get(lane)
        if target is None or target.response_id != response_id or target.create is None:
            raise self._not_at_work(response_id)
        for name in ("conversation", "context_management"):
            if target.create.body.get(name):
                raise RequestError(f"a response with {name} cannot be steered", code="steering_not_supported")
        steer = _Steer(new_id("steer_"), event["input"], len(encode(event["input"])))
        waiting = [steer, *(each for other in self._by_lane.values() for each in other.steers)]
        if len(waiting) > MOST_STEERS or sum(each.size for each in waiting) > most_bytes:
            raise RequestError("too much steering input is waiting", code="too_many_pending_steers")
        target.steers.append(steer)
        return self._write(lane, "accepted", steer={"id": steer.id, "previous_response_id": response_id})

    def refuse(self, event: JsonObject, error: RequestError) -> bytes:
        response_id = event.get("previous_response_id")
        steer = {"previous_response_id": response_id, "input": event.get("input")}
        return self._failure(self._lane_of(response_id), steer, error.code, str(error))

    def steered(self, create: Create) -> JsonObject:
        """Give a request's body with the steers that wait for it. Results stay first, next to their calls."""
        target = self._by_lane.get(create.lane)
        if target is None or target.response_id != create.body.get("previous_response_id"):
            return create.body
        items = convert(create.body, Links).items
        ends_of_results = (end for end, item in enumerate(items, 1) if _is_result(item))
        place = max(ends_of_results, default=0)
        said = [item for steer in target.steers for item in Links(steer.input).items]
        return create.body | {"input": [*items[:place], *said, *items[place:]]}

    def begin(self, create: Create, response_id: str) -> bytes:
        """Note that a response has begun. The steers that waited in its lane are now either in it or lost."""
        before = self._by_lane.get(create.lane)
        lost = b""
        if before and before.response_id != create.body.get("previous_response_id"):
            lost = self.give_back(create.lane, "the next request in the lane did not continue the steered response")
        self._by_lane[create.lane] = _Target(response_id, create)
        return lost

    def end(self, create: Create, response: JsonObject) -> bytes:
        lane = create.lane
        target = self._by_lane[lane]
        target.create = None
        if not target.steers:
            del self._by_lane[lane]
            return b""
        required = _required_input(response["output"])
        if not required:
            body = create.body | {"previous_response_id": target.response_id, "input": []}
            target.successor = Create(lane, True, body, by_client=False)
            return b""
        steers = [{"id": steer.id, "previous_response_id": target.response_id} for steer in target.steers]
        why = {"reason": "waiting_for_required_input", "required_input": required}
        return b"".join(self._write(lane, "pending", steer=steer, **why) for steer in steers)

    def successor(self, lane: str | None) -> Create | None:
        """Give the request that the server must now make itself, if there is one."""
        target = self._by_lane.get(lane)
        return target.successor if target else None

    def give_back(self, lane: str | None, cause: str) -> bytes:
        """Return a lane's steers to the client, since no response will take them."""
        target = self._by_lane.pop(lane, None)
        if target is None:
            return b""
        code = "response_not_active" if target.create else "successor_creation_failed"
        steers = [{"id": s.id, "previous_response_id": target.response_id, "input": s.input} for s in target.steers]
        return b"".join(self._failure(lane, steer, code, cause) for steer in steers)

    def _lane_of(self, response_id: object) -> str | None:
        return next((lane for lane, target in self._by_lane.items() if target.response_id == response_id), None)

    def _not_at_work(self, response_id: str) -> RequestError:
        if self._memory.items_of(response_id):
            return RequestError("the response has ended; send response.create", code="response_already_completed")
        return RequestError("no such response is at work on this connection", code="response_not_found")

    def _failure(self, lane: str | None, steer: JsonObject, code: str, message: str) -> bytes:
        error = {"type": "invalid_request_error", "code": code, "message": message}
        return self._write(lane, "failed", steer=steer, error=error)

    def _write(self, lane: str | None, what: str, **body: object) -> bytes:
        head = {"type": f"response.steer.{what}", "sequence_number": next(self._numbers)}
        return framing_of(lane).named(head | body)


def without_input(event: JsonObject) -> JsonObject:
    """Reduce a steer that is too large to repeat to what says where its refusal belongs."""
    response_id = event.get("previous_response_id")
    if not isinstance(response_id, str):
        return {}
    return {"previous_response_id": response_id[:_LONGEST_ID]}


def _check(event: JsonObject) -> None:
    if unknown := sorted(event.keys() - _FIELDS):
        raise RequestError("a steer has only previous_response_id and input", param=unknown[0], code="invalid_input")
    if not isinstance(event.get("previous_response_id"), str):
        raise RequestError("expected the id of a response", param="previous_response_id", code="invalid_input")
    said = event.get("input")
    is_messages = isinstance(said, list) and all(map(_is_user_message, said))
    if not said or not (isinstance(said, str) or is_messages):
        raise RequestError("expected a text, or a list of the user's messages", param="input", code="invalid_input")


def _is_user_message(item: object) -> bool:
    if not isinstance(item, dict) or item.keys() - _MESSAGE_FIELDS:
        return False
    return item.get("role") == "user" and item.get("type", "message") == "message" and "content" in item


def _is_result(item: JsonObject) -> bool:
    return item.get("type") in (*_RESULT_TYPES.values(), "mcp_approval_response")


def _required_input(output: list[JsonObject]) -> list[JsonObject]:
    """List the results and approvals that the client owes, each with only what identifies it."""
    required = []
    for item in output:
        kind = item["type"]
        if kind == "mcp_approval_request":
            required.append({"type": "mcp_approval_response", "approval_request_id": item["id"]})
        elif kind in _RESULT_TYPES and item["status"] == "completed":
            stub = {"type": _RESULT_TYPES[kind], "call_id": item["call_id"]}
            if kind == "function_call":
                stub["name"] = item["name"]
            if kind == "tool_search_call":
                stub["execution"] = "client"
            required.append(stub)
    return required
