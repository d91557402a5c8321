"""What one more turn of a long rollout costs, against transformers' apply_chat_template on the same conversation.

    python -m benchmarks.rollout [--tokens N]

Needs transformers. Each figure is the median CPU time over successive turns, and the ids must equal transformers'.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from transformers import AutoTokenizer

from benchmarks.agent import Agent
from benchmarks.further_turn import TURNS, reference, timed
from benchmarks.parsers.tables import print_table
from descant import Model
from tests.support import templates
from tests.support.vocabularies import model_folder, qwen_folder


def next_turn(agent, model):
    """Give the ids that the model would sample in the agent's next turn, and the turn's result."""
    agent.take_turn()
    turn, result = agent.messages[-2:]
    example = model.supervised([agent.messages[1], turn])
    return example.token_ids[example.prompt_length :], result


def add_turn(rollout, output, result):
    reply = rollout.add_output(output, [0.0] * len(output))
    rollout.add_messages([result | {"tool_call_id": reply.tool_calls[0].id}])
    return rollout.token_ids


def measure(model, tokenizer, tokens):
    agent = Agent()
    rollout = model.rollout(agent.messages, agent.tools)
    while len(rollout.token_ids) < tokens:
        add_turn(rollout, *next_turn(agent, model))
    ours, theirs = [], []
    for _ in range(TURNS):
        ids, seconds = timed(add_turn, rollout, *next_turn(agent, model))
        ours.append(seconds)
        request = json.loads(json.dumps({"messages": agent.messages, "tools": agent.tools}))
        expected, seconds = timed(reference, tokenizer, request)
        theirs.append(seconds)
        assert ids == expected, "the ids differ from transformers'"
    return len(ids), statistics.median(theirs), statistics.median(ours)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tokens", type=int, default=100_000)
    tokens = parser.parse_args().tokens
    rows = []
    for name, source in {"JSON calls": templates.HERMES, "XML calls": templates.QWEN_XML}.items():
        with tempfile.TemporaryDirectory() as scratch:
            tokenizer = AutoTokenizer.from_pretrained(model_folder(Path(scratch), source, base=qwen_folder))
        length, theirs, ours = measure(Model.from_tokenizer(tokenizer), tokenizer, tokens)
        rows.append([name, f"{length:,}", f"{theirs * 1e3:.0f} ms", f"{ours * 1e3:.1f} ms", f"1/{theirs / ours:.0f}"])
    print_table("One more turn of a rollout, CPU", ["Template", "Tokens", "transformers", "Descant", "Ratio"], rows)


if __name__ == "__main__":
    main()
