"""How much of each prompt the engine finds in its cache, with token-exact turns and without them.

    python -m benchmarks.history_cache [--turns N]

A client runs a tool loop against `descant serve` on the embedded engine, each time on a new server. The template opens
reasoning and keeps it during a loop, as Qwen3.5's does. The model writes the reasoning, up to a budget, and the calls'
arguments. The figures come from the `usage` of the responses.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.parsers.tables import print_table
from tests.support.server import server_process
from tests.support.templates import QWEN_XML

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODES = ("render", "auto")
CLIENTS = {"A client that sends reasoning back": True, "A client that leaves reasoning out": False}
CITIES = ("Oslo", "Lisbon", "Nairobi", "Kyoto", "Quito", "Tromsø")
PARAMETERS = {
    "type": "object",
    "properties": {
        "cities": {"type": "array", "items": {"enum": CITIES}, "minItems": 2, "maxItems": 4},
        "day": {"type": "string", "format": "date"},
        "unit": {"enum": ["celsius", "fahrenheit"]},
    },
    "required": ["cities", "day", "unit"],
    "additionalProperties": False,
}
TOOL = {"name": "get_forecast", "description": "Look up the weather.", "parameters": PARAMETERS, "strict": True}
REQUEST = {
    "model": "m",
    "tools": [{"type": "function", "function": TOOL}],
    "tool_choice": "required",
    "parallel_tool_calls": False,
    "temperature": 0.7,
    "max_tokens": 256,
    "extra_body": {"thinking_budget": 32},
}


def tool_loop(client, turns, returns_reasoning):
    """The usage of each turn."""
    messages = [{"role": "user", "content": "Find me a dry day for a trip in June 2026."}]
    fields = None if returns_reasoning else {"role", "content", "tool_calls"}
    for seed in range(turns):
        response = client.openai.chat.completions.create(messages=messages, seed=seed, timeout=600, **REQUEST)
        message = response.choices[0].message
        (call,) = message.tool_calls
        forecast = dict.fromkeys(json.loads(call.function.arguments)["cities"], "rain")
        messages.append(message.model_dump(include=fields, exclude_none=True))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(forecast)})
        yield response.usage


def cells(usages):
    """For each turn: the cached part of its prompt, and how many tokens that the engine held were of no use."""
    held = 0
    for usage in usages:
        cached = usage.prompt_tokens_details.cached_tokens
        yield [f"{cached} of {usage.prompt_tokens}", str(held - cached)]
        held = usage.total_tokens - 1  # a stop token is never fed back


def measure(template, turns, returns_reasoning):
    rows = [[str(turn + 1)] for turn in range(turns)]
    settings = ["--chat-template", template, "--threads", 1, "--parallel", 1, "--store", "none"]
    for mode in MODES:
        with server_process(MODEL, "--history", mode, *settings) as server:
            for row, more in zip(rows, cells(tool_loop(server, turns, returns_reasoning)), strict=True):
                row += more
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=4)
    options = parser.parse_args()
    head = ["Turn", *(f"`{mode}`: {column}" for mode in MODES for column in ("cached", "thrown away"))]
    with tempfile.TemporaryDirectory() as scratch:
        (template := Path(scratch, "template.jinja")).write_text(QWEN_XML)
        for title, returns_reasoning in CLIENTS.items():
            print_table(title, head, measure(template, options.turns, returns_reasoning))


if __name__ == "__main__":
    main()
