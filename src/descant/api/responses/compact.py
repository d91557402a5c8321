"""`/v1/responses/compact`, which is a response to an input that ends in a trigger, in a shape of its own."""

from collections.abc import Sequence

from descant.api.responses.state import Links, listed
from descant.core.conversation import JsonObject
from descant.core.validate import convert


def as_response_request(body: JsonObject) -> JsonObject:
    items = [*convert(body, Links).items, {"type": "compaction_trigger"}]
    request = body | {"input": items, "stream": False, "store": False}
    if "model" in body and body["model"] is None:  # the SDK's type requires the field, but lets it be null
        request["model"] = ""
    return request


def compacted_response(response: JsonObject, items: Sequence[JsonObject]) -> JsonObject:
    """Its output is all that the client's next request needs of the `items` so far."""
    kept = [listed(item) for item in items if _outlasts_a_summary(item)]
    about = {name: response[name] for name in ("id", "created_at", "usage")}
    return about | {"object": "response.compaction", "output": [*kept, *response["output"]]}


def _outlasts_a_summary(item: JsonObject) -> bool:
    if item["type"] == "message":
        return item.get("role") in ("system", "developer")
    return item["type"] in ("additional_tools", "configuration_update")
