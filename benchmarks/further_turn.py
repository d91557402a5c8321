"""What one more turn of a long agent conversation costs to render, against transformers' apply_chat_template.

    python -m benchmarks.further_turn [--tokens N] [TEMPLATE.jinja ...]

Needs transformers. Every template runs on Qwen3's vocabulary. Each figure is the median CPU time, of all threads, over
successive turns; every turn is decoded from JSON anew, as in a server, and its ids must equal transformers'.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

from transformers import AutoTokenizer

from benchmarks.agent import Agent
from benchmarks.parsers.tables import print_table
from descant.core.chat_shapes import read_messages
from descant.core.conversation import Conversation
from descant.core.tool_shapes import read_tools
from descant.model import Model
from descant.prompt.history.splicing import History
from tests.support import templates
from tests.support.vocabularies import model_folder, qwen_folder

TURNS = 9
COLUMNS = ("transformers", "Descant, first sight", "Further turn", "Further turn, exact history")


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def reference(tokenizer, request):
    for call in (call for message in request["messages"] for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    messages, tools = request["messages"], request["tools"]
    return tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, return_dict=False)


def conversation(request):
    return Conversation(read_messages(request["messages"]), read_tools(request["tools"]))


def rendered(render, scope, request):
    return render(conversation(request), scope=scope).token_ids


def compare(ways, request, times):
    """Run each way on its own copy of a request, and return the ids that they all agree on."""
    expected = None
    for name, way in ways.items():
        ids, seconds = timed(way, json.loads(json.dumps(request)))
        expected = expected or ids
        assert ids == expected, f"{name}: the ids differ from transformers'"
        times[name].append(seconds)
    return expected


def long_conversation(model, tokenizer, tokens):
    agent, history, times = Agent(), History(model.renderer), defaultdict(list)
    request = {"messages": agent.messages, "tools": agent.tools}
    while len((prompt := history.render(conversation(request), scope="hit")).token_ids) < tokens:
        advance(agent, model, history, prompt)
    for turn in range(TURNS):
        advance(agent, model, history, prompt)
        ways = (
            partial(reference, tokenizer),
            partial(rendered, model.renderer.render, f"cold {turn}"),
            partial(rendered, model.renderer.render, "warm"),
            partial(rendered, history.render, "hit"),
        )
        hits = history.counts["hit"]
        ids = compare(dict(zip(COLUMNS, ways, strict=True)), request, times)
        assert history.counts["hit"] == hits + 1, f"the turn was not spliced: {history.counts}"
        prompt = history.render(conversation(request), scope="hit")
    return len(ids), [statistics.median(times[name]) for name in COLUMNS]


def advance(agent, model, history, prompt):
    """One more turn, remembered as if the model had written just what the template does."""
    before = conversation({"messages": agent.messages, "tools": agent.tools})
    agent.take_turn()
    rest = model.render(agent.messages, agent.tools).token_ids[len(prompt.token_ids) :]
    end = next(place for place, token in enumerate(rest) if token in model.tokens.stop_ids)
    history.remember(before, prompt, rest[: end + 1], read_messages(agent.messages[-2:])[0], scope="hit")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("templates", nargs="*", type=Path, help="Jinja files that write ChatML, such as Qwen's")
    parser.add_argument("--tokens", type=int, default=100_000, help="the length of the conversation")
    options = parser.parse_args()
    sources = {path.stem: path.read_text(encoding="utf-8") for path in options.templates}
    rows = []
    for name, source in (sources or {"JSON calls": templates.HERMES, "XML calls": templates.QWEN_XML}).items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = model_folder(Path(scratch), source, base=qwen_folder)
            model, tokenizer = Model.load(folder), AutoTokenizer.from_pretrained(folder)
        tokens, (theirs, *ours) = long_conversation(model, tokenizer, options.tokens)
        cells = [f"{theirs * 1e3:.0f} ms", *(f"{seconds * 1e3:.1f} ms ({seconds / theirs:.2f})" for seconds in ours)]
        rows.append([name, f"{tokens:,}", *cells])
    title = "One more turn of a long conversation with 40 tools, CPU (and its ratio to transformers')"
    print_table(title, ["Template", "Tokens", *COLUMNS], rows)


if __name__ == "__main__":
    main()
