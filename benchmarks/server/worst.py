"""The worst known request within the limits, for each place in docs/bounds.md."""

import io
import json
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import PIL.Image

from benchmarks.server.screenshots import screenshot
from tests.server.outsized import PLACES, asking, holding, many_tools, many_turns, prose, tool
from tests.support.pictures import part_for
from tests.support.turns import xml_call

MIB = 1 << 20

_SUMS = 'start: expr\nexpr: expr "+" expr | NUM\nNUM: /[0-9]+/'
_PATCH = 'start: "*** Begin Patch\\n" line+ "*** End Patch"\nline: "+" /(.*)/ "\\n"'


class Load(NamedTuple):
    body: dict[str, Any]
    output: str = "So."  # what the model writes after its reasoning
    status: int = 200
    api: str = "chat"  # one of PATHS, "websocket", or a path to GET, where {} is the id that `previous` got
    reasoning: str = "Hm."
    previous: "Load | None" = None  # which this one continues, or reads back
    options: tuple[str, ...] = ()  # of the server


def _ideographs(count: int) -> str:
    return "".join(random.Random(0).choices([chr(point) for point in range(0x4E00, 0x9FA0)], k=count))


def _counting(text: str, status: int = 200) -> Load:
    return Load(asking(text), status=status, api="count_tokens")


def _names(count: int) -> dict[str, Any]:
    patterns = (rf"^\p{{Lu}}[\p{{L}} '-]{{1,{100 + n}}}$" for n in range(count))
    return {"type": "object", "properties": {f"p{n}": {"pattern": pattern} for n, pattern in enumerate(patterns)}}


def _custom(grammar: str, text: str, status: int = 200) -> Load:
    custom = {"type": "custom", "name": "f", "format": {"type": "grammar", "syntax": "lark", "definition": grammar}}
    return Load({"model": "m", "input": "Go.", "tools": [custom]}, xml_call("f", input=text), status, "responses")


def _strict(schema: dict[str, Any], value: Any) -> Load:
    return Load(PLACES["strict_tool"](holding(schema)), xml_call("f", value=json.dumps(value)))


def _wide(keys: int, length: int = 0) -> dict[str, Any]:
    names = [f"key_{n}".ljust(length, "x") for n in range(keys)]
    return {"type": "object", "properties": {name: {"type": "string"} for name in names}}


def _with_arguments(arguments: str) -> dict[str, Any]:
    body = many_turns(1)
    body["messages"][1]["tool_calls"][0]["function"]["arguments"] = arguments
    return body


def _with_calls(count: int) -> dict[str, Any]:
    body = many_turns(1)
    body["messages"][1]["tool_calls"] *= count
    return body


def _item_with(unknown: Any) -> dict[str, Any]:
    return asking()["messages"][0] | {"unknown": unknown}


def _crowded_item() -> dict[str, Any]:
    return _item_with([{"a": [n]} for n in range(330_000)])


def _long_item() -> dict[str, Any]:
    return _item_with("\n" * 15 * MIB)


def _item_of_many_parts() -> dict[str, Any]:
    return {"role": "user", "content": [{"type": "input_text", "text": "a"}] * 300_000}


def _responding_to(item: dict[str, Any]) -> Load:
    return Load({"model": "m", "input": [item]}, api="responses")


def _conversation_of(item: dict[str, Any]) -> Load:
    return Load({"items": [item]}, api="conversations")


def _listing(item: dict[str, Any]) -> Load:
    return Load({}, api="/v1/conversations/{}/items", previous=_conversation_of(item))


def _recorded(load: Load) -> Load:
    return load._replace(options=("--record", "{folder}/traces"))


def _showing(*images: bytes) -> Load:
    return Load(asking([part_for("chat", image) for image in images]))


def _blank(side: int) -> bytes:
    data = io.BytesIO()
    PIL.Image.new("RGB", (side, side)).save(data, "PNG")
    return data.getvalue()


_UNION = {"anyOf": [*({"const": -n} for n in range(1, 1500)), {"type": "integer"}]}

LOADS: dict[str, Callable[[], Load]] = {
    "Nothing unusual": lambda: Load(asking(prose(10_000))),
    "Body: 990,000 values": lambda: Load(asking(unknown=[{"a": [n]} for n in range(330_000)])),
    "Body: 900,000 keys": lambda: Load(asking(unknown=[{f"k{n}": n for n in range(300_000)}] * 3)),
    "Body: 140,000 calls in one message": lambda: Load(_with_calls(140_000), status=400),
    "Body: 7,000 numbers of 4,200 digits": lambda: Load(asking(unknown=["", int("7" * 4200)] * 7000)),
    "Body: 30 MiB of escapes": lambda: Load(asking(unknown="\n" * 15 * MIB)),
    "Body: 30 MiB with half an emoji": lambda: Load(asking(unknown="\ud83d" + prose(30 * MIB))),
    "Body: 300,000 messages": lambda: Load(asking(messages=asking()["messages"] * 300_000), status=400),
    "Body: past arguments of 30 MiB": lambda: Load(_with_arguments(f'{{"a": [{"[]," * 10 * MIB}0]}}'), status=413),
    "Body: past arguments of 990,000 values": lambda: Load(
        _with_arguments(f'{{"a": [{"[]," * 495_000}0]}}'), status=400
    ),
    "Prompt: fills the context": lambda: Load(asking(prose(900_000))),
    "Prompt: 30 MiB of prose": lambda: Load(asking(prose(30 * MIB)), status=400),
    "Prompt: 30 MiB of prose and an emoji": lambda: Load(asking(prose(30 * MIB) + "🦜"), status=400),
    "Prompt: a tool of 990,000 values": lambda: Load(
        asking(tools=[tool("f", {"examples": [{"a": [n]} for n in range(330_000)]})]), status=400
    ),
    "Prompt: 3,900,000 characters and an emoji": lambda: Load(asking(prose(3_900_000) + "🦜"), status=400),
    "Prompt: 1,900,000 ideographs": lambda: Load(asking(_ideographs(1_900_000)), status=400),
    "Prompt: 2,000,000 spaces": lambda: Load(asking(" " * 1_999_000 + "a")),
    "Prompt: 2,000 calls": lambda: Load(many_turns(2000)),
    "Prompt: 2,000 calls, 128 choices": lambda: Load(many_turns(2000) | {"n": 128, "stream": True}),
    "Prompt: instructions that are echoed and stored": lambda: Load(
        {"model": "m", "input": "Go.", "instructions": prose(900_000), "stream": True}, api="responses"
    ),
    "Prompt: as much echoed metadata as is allowed": lambda: Load(
        {"model": "m", "input": "Go.", "metadata": {"a": "\n" * 2_090_000}, "stream": True}, api="responses"
    ),
    "Count: 4 MiB of prose": lambda: _counting(prose(4 * MIB)),
    "Count: 30 MiB of prose": lambda: _counting(prose(30 * MIB)),
    "Count: 30 MiB of one letter": lambda: _counting("a" * 30 * MIB, 400),
    "Count: 300,000 messages": lambda: Load(asking(messages=asking()["messages"] * 300_000), api="count_tokens"),
    "Count: 300,000 items of a response": lambda: Load(
        {"model": "m", "input": asking()["messages"] * 300_000}, api="input_tokens"
    ),
    "Tokenize: 30 MiB of prose": lambda: Load({"prompt": prose(30 * MIB)}, api="tokenize"),
    "Tokenize: 990,000 ids back to text": lambda: Load({"tokens": [1000] * 990_000}, api="detokenize"),
    "Store: saving an item of 990,000 values": lambda: _responding_to(_crowded_item()),
    "Store: continuing after that item": lambda: Load(
        {"model": "m", "input": "Go."}, api="responses", previous=_responding_to(_crowded_item())
    ),
    "Store: saving 30 MiB of escapes": lambda: _responding_to(_long_item()),
    "Store: saving 7,000 numbers of 4,200 digits": lambda: _responding_to(_item_with(["", int("7" * 4200)] * 7000)),
    "Store: listing an item of 990,000 values": lambda: Load(
        {}, api="/v1/responses/{}/input_items", previous=_responding_to(_crowded_item())
    ),
    "Store: listing 30 MiB of escapes": lambda: _listing(_long_item()),
    "Store: listing a message of 300,000 parts": lambda: _listing(_item_of_many_parts()),
    "Store: a conversation with 990,000 values": lambda: _conversation_of(_crowded_item()),
    "Store: saving 100,000 items": lambda: Load(
        {"model": "m", "input": [{"type": "reasoning", "summary": []}] * 100_000 + asking()["messages"]},
        api="responses",
    ),
    "WebSocket: an item of 990,000 values": lambda: _responding_to(_crowded_item())._replace(api="websocket"),
    "WebSocket: 30 MiB of escapes": lambda: _responding_to(_long_item())._replace(api="websocket"),
    "Trace: an item of 990,000 values": lambda: _recorded(_responding_to(_crowded_item())),
    "Trace: 30 MiB of escapes": lambda: _recorded(_responding_to(_long_item())),
    "Trace: 200,000 tokens of text": lambda: _recorded(Load(asking(), prose(700_000))),
    "Schema: 1,024 strict tools": lambda: Load(many_tools(1024, strict=True)),
    "Schema: 15,000 keys": lambda: Load(asking(tools=[tool("f", _wide(15_000))]), xml_call("f", key_1="a")),
    "Schema: 50 patterns": lambda: Load(PLACES["answer"](_names(50)), '{"p1": "Ada"}'),
    "Schema: 5,000 patterns": lambda: Load(PLACES["answer"](_names(5000)), status=400),
    "Schema: a strict enum of 5,000 arrays": lambda: _strict({"enum": [[n] for n in range(5000)]}, [7]),
    "Schema: a union of 240,000": lambda: Load(PLACES["answer"]({"anyOf": [{}] * 240_000}), '"a"'),
    "Check: 20,000 items in a union of 1,500": lambda: _strict({"type": "array", "items": _UNION}, [1] * 20_000),
    "Check: ambiguous grammar, 799 characters": lambda: _custom(_SUMS, "+".join("1" * 400)),
    "Check: ambiguous grammar, 3,999 characters": lambda: _custom(_SUMS, "+".join("1" * 2000), 502),
    "Check: a patch of 5,000 lines": lambda: _custom(
        _PATCH, "*** Begin Patch\n" + "+    total += price * count\n" * 5000 + "*** End Patch"
    ),
    "Output: 200,000 tokens of text": lambda: Load(asking(), prose(700_000)),
    "Output: an unquoted array of 60,000 items": lambda: _strict({"type": "array"}, [1] * 60_000),
    "Output: an unquoted array of 40,000 objects": lambda: _strict({"type": "array"}, [{"a": "b"}] * 40_000),
    "Output: an undeclared key beside 64 long ones": lambda: Load(
        asking(tools=[tool("f", _wide(64, length=128))]), xml_call("f", other="a").replace("<parameter=", "parameter=")
    ),
    "Output: a long call drafted in reasoning": lambda: Load(
        many_tools(1), "", reasoning=xml_call("tool_0", field_0_0="a < b\n" * 50_000)
    ),
    "Output: 5,000 calls": lambda: Load(many_tools(1), "\n".join([xml_call("tool_0", field_0_0="a")] * 5000)),
    "Output: near misses of 64 long stop strings": lambda: Load(
        asking(stop=[f"{'so ' * 330}{n}" for n in range(64)]), "so " * 5000
    ),
}

# These need a model that can see.
IMAGE_LOADS: dict[str, Callable[[], Load]] = {
    "Images: 20 of 1 MB": lambda: _showing(*map(screenshot, range(20))),
    "Images: one of 20 MB": lambda: _showing(screenshot(0, side=2580)),
    "Images: one of 49,000,000 pixels": lambda: _showing(_blank(7000)),
}
