"""The ground-truth calls of BFCL's multi-turn conversations, played through the server. No model runs.

    python -m benchmarks.bfcl.play [--conversations N] [--seed N]

A scripted engine sends each turn as real token ids in random batches. A client streams the reply over a socket, and
sends it back with the results of BFCL's own tools. Exits with 1 unless every reply is what was scripted.
"""

import argparse
import json
import random
import sys
from collections import Counter
from itertools import product, zip_longest

from benchmarks.bfcl.environment import ask
from benchmarks.parsers.tables import print_table
from descant.check import read_stream
from descant.server import serving
from descant.testing import ReplayEngine
from tests.support import turns
from tests.support.server import Client, model_of

BATCH_SIZES = range(1, 7)
THOUGHT, ANSWER = "Let me see what is left to do.", "That is all for this step."
FAILURES = ("malformed", "lost", "altered", "extra", "other faults")
COLUMNS = ("requests", "calls", "intact", *FAILURES)


def harmony(calls):
    thought = turns.harmony_thought(THOUGHT)
    if not calls:
        return thought + turns.harmony_answer(ANSWER)
    (call,) = calls
    return thought + turns.harmony_call(json.dumps(call["arguments"], ensure_ascii=False), call["name"]) + "<|call|>"


def qwen3_xml(calls):
    """As Qwen3.5's template writes values: containers as JSON, and scalars as Python prints them."""

    def raw(value):
        return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value

    written = (turns.xml_call(c["name"], **{key: raw(value) for key, value in c["arguments"].items()}) for c in calls)
    return f"{THOUGHT}\n</think>\n\n" + ("\n".join(written) or ANSWER) + "<|im_end|>"


# The writers share no code with the format declarations that the parser follows.
WRITERS = {"harmony": harmony, "qwen3_xml": qwen3_xml}


def steps(format, calls):
    """The calls in each of the model's replies to one user message. Harmony ends a reply at its first call."""
    together = [[call] for call in calls] if format == "harmony" else [calls]
    return [*filter(None, together), []]


def body(api, history, tools):
    if api == "chat":
        return {"model": "m", "stream": True, "messages": history, "tools": tools}
    flat = [{"type": "function", **tool["function"]} for tool in tools]
    return {"model": "m", "stream": True, "input": history, "tools": flat, "store": False}


def result(api, call_id, output):
    if api == "chat":
        return {"role": "tool", "tool_call_id": call_id, "content": output}
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def verdict(scripted, received):
    if scripted is None or received is None:
        return "lost" if scripted else "extra"
    if received.value is None:
        return "malformed"
    # As JSON text, because 1, 1.0 and True are equal in Python.
    same = received.name == scripted["name"] and json.dumps(received.value) == json.dumps(scripted["arguments"])
    return "intact" if same else "altered"


def findings(calls, reading):
    """A column and its evidence, for each call and for whatever else is wrong with the reply."""
    for scripted, received in zip_longest(calls, reading.calls):
        yield verdict(scripted, received), (scripted and (scripted["name"], scripted["arguments"]), received)
    rest = (reading.reasoning, reading.text, reading.finish, reading.error, reading.faults)
    if rest != (THOUGHT, "" if calls else ANSWER, "tool_calls" if calls else "stop", None, []):
        yield "other faults", rest


def play(conversation, format, api, client, script):
    history, tools, counts = [], [], Counter()
    for turn in conversation["turns"]:
        tools += turn["tools"]
        history.append({"role": "user", "content": turn["text"]})
        for calls in steps(format, turn["calls"]):
            script.append(WRITERS[format](calls))
            answer = client.post(api, body(api, history, tools))
            assert answer.status == 200, (conversation["id"], answer.body)
            reading = read_stream(api, answer.body)
            counts.update(requests=1, calls=len(calls))
            for column, evidence in findings(calls, reading):
                counts[column] += 1
                if column in FAILURES:
                    print(conversation["id"], format, api, column, evidence, sep="\t", flush=True)
            history += reading.history
            history += [result(api, got.id, call["result"]) for call, got in zip(calls, reading.calls, strict=False)]
    return counts


def measure(conversations, format, api, seed):
    script = []
    engine = ReplayEngine(lambda _request: script.pop(), batch_size=BATCH_SIZES, seed=seed)
    with serving(model_of(format), engine) as url:
        return sum((play(conversation, format, api, Client(url), script) for conversation in conversations), Counter())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--conversations", type=int, default=800, help="out of 800")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    conversations = random.Random(options.seed).sample(ask("conversations"), options.conversations)
    runs = {run: measure(conversations, *run, options.seed) for run in product(WRITERS, ("chat", "responses"))}
    rows = [[f"`{name}`, {api}", *(f"{counts[c]:,}" for c in COLUMNS)] for (name, api), counts in runs.items()]
    print_table(f"{len(conversations)} conversations", ["Format and API", *map(str.capitalize, COLUMNS)], rows)
    sys.exit(any(counts[column] for counts in runs.values() for column in FAILURES))


if __name__ == "__main__":
    main()
