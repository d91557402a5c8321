"""Parsing an output at several batchings, from text and from token ids, and comparing it with a corpus case."""

import json
import random
import re
from functools import cache

from descant import Parser, collect, get_format
from descant.core import events as ev
from descant.core.tokens import TokenTable
from tests.support.sampling import some


def batchings(output, seed=0, sizes=None):
    """Text or ids all at once, in each of `sizes`, and in random sizes."""
    yield [output]
    for size in (1, *some(range(2, 9), len(output), 7)) if sizes is None else sizes:
        yield [output[start : start + size] for start in range(0, len(output), size)]
    yield cut_at_random(output, random.Random(seed))


def cut_at_random(output, chance):
    pieces, start = [], 0
    while start < len(output):
        size = chance.choice((1, 1, 2, 3, 5, 8, 13, 24))
        pieces.append(output[start : start + size])
        start += size
    return pieces


def parse(format, pieces, tools=None, finish="stop", **options):
    """The events for pieces of text or lists of ids."""
    parser, events = Parser(format, tools, **options), []
    for piece in pieces:
        events += parser.feed(piece) if isinstance(piece, str) else parser.feed_tokens(piece)
    return events + parser.finish(finish)


def canonical(events):
    """Events with adjacent deltas joined, and without the calls' random ids."""
    joined = []
    for event in events:
        if isinstance(event, ev.CallStart):
            event = ev.CallStart(event.index, "", event.name)
        elif isinstance(event, ev.Delta) and joined and type(joined[-1]) is type(event):
            event = type(event)(joined.pop().text + event.text)
        joined.append(event)
    return joined


def exactly(value):
    """JSON in a form in which 1, 1.0 and true all differ."""
    return json.dumps(value, sort_keys=True)


def assert_reply(reply, expect, finish):
    assert reply.reasoning.strip() == expect["reasoning"].strip()
    assert reply.content.strip() == expect["content"].strip()
    assert [call.name for call in reply.tool_calls] == [call["name"] for call in expect["tool_calls"]]
    for call, expected in zip(reply.tool_calls, expect["tool_calls"], strict=True):
        if expected.get("truncated"):
            assert call.status == "truncated"
        else:
            assert call.status in ("ok", "repaired")
            assert exactly(json.loads(call.arguments)) == exactly(expected["arguments"])
    assert reply.finish_reason == ("tool_calls" if finish == "stop" and reply.tool_calls else finish)


def assert_case(case, format, output=None, sizes=range(1, 9), **options):
    """`output` stands in for the case's own text: its token ids, say, with `tokens` among the options."""
    options |= {"tools": case["tools"], "finish": case["finish"], "starts_in_reasoning": case["starts_in_reasoning"]}
    whole, *others = (parse(format, pieces, **options) for pieces in batchings(output or case["output"], sizes=sizes))
    assert_reply(collect(whole), case["expect"], case["finish"])
    for events in others:
        assert canonical(events) == canonical(whole)


_MARKER = re.compile(r"<\|[^<>]+>|<[^<>]+\|>|<｜[^<>]+｜>|｜[A-Z]+｜|\[/?[A-Z_]+\]|\]<\]\w+\[>\[|</?[\w:|]+>")


class Tokens:
    """A vocabulary in which each of a format's markers is a control token. `base` has the rest; by default, bytes."""

    def __init__(self, format, base=None):
        self._base = base
        pieces = list(base.pieces) if base else [bytes([byte]) for byte in range(256)]
        controls = dict(base.controls) if base else {}
        for marker in [*_MARKER.findall("\0".join(format.literals())), *format.stop]:
            if marker not in controls and "\0" not in marker:
                controls[marker] = len(pieces)
                pieces.append(marker.encode())
        self.table = TokenTable(pieces, controls, frozenset(controls[marker] for marker in format.stop))
        self._split = re.compile(f"({'|'.join(map(re.escape, sorted(controls, key=len, reverse=True)))})").split

    def encode(self, text):
        """A marker's spelling becomes its control token."""
        parts = self._split(text)
        parts[1::2] = map(self.table.controls.get, parts[1::2])
        return [token for part in parts for token in ([part] if isinstance(part, int) else self.spell(part))]

    def spell(self, text):
        """Ordinary tokens only."""
        ids = self._base.encode_parts([text]) if self._base else list(text.encode())
        return ids if self.table.decode(ids) == text else self.table.spell(text.encode())  # tokenizers may normalise


@cache
def tokens_for(format, base=None):
    return Tokens(get_format(format), base)
