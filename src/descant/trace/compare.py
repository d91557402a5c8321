"""Where a rerun departs from its recording. Batching, timing and random ids are no difference."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from msgspec.structs import replace

from descant.errors import OutputError
from descant.trace import layout
from descant.trace.rerun import Rerun, RerunTurn
from descant.trace.wording import block_title, error_title, finish_title

# How many characters are shown around the first that differs.
_BEFORE = 30
_AFTER = 70


class Difference(NamedTuple):
    where: str
    recorded: str
    today: str


def compare(rerun: Rerun, recorded_error: layout.Error | None, error: layout.Error | None) -> list[Difference]:
    """List the differences in each turn, and then in how the request ended."""
    same_fault = error is not None and error == recorded_error and error.code == OutputError.code
    differences = []
    for today in rerun.turns:
        for difference in _in_turn(today, same_fault=same_fault):
            where = difference.where
            if today.title:
                where = f"{today.title}, {where}"
            differences.append(difference._replace(where=where))
    differences += _in_values("error", error_title(recorded_error), error_title(error))
    return differences


def _in_turn(today: RerunTurn, *, same_fault: bool) -> list[Difference]:
    recorded = today.recorded
    recorded_blocks = recorded.events
    blocks = today.blocks
    if same_fault:
        recorded_blocks, blocks = _as_far_as_both(recorded_blocks, blocks)
    found = list(_in_blocks("block", recorded_blocks, blocks))
    reply = today.reply
    found += _in_values("finish", finish_title(recorded.reply), finish_title(reply))
    if recorded.reply and reply and not found:  # else these would repeat what is known
        found += _in_replies(recorded.reply, reply)
    return found


def _as_far_as_both(
    recorded: list[layout.Block], today: list[layout.Block]
) -> tuple[list[layout.Block], list[layout.Block]]:
    """Cut both lists of blocks to what both have read.

    A turn fails on a whole batch, so how far the parser has read past the fault depends on the batching.
    """
    count = min(len(recorded), len(today))
    recorded = recorded[:count]
    today = today[:count]
    if count and "open" in (recorded[-1].status, today[-1].status):
        size = min(len(recorded[-1].text), len(today[-1].text))
        for blocks in recorded, today:
            blocks[-1] = replace(blocks[-1], text=blocks[-1].text[:size], status="open", repairs=[])
    return recorded, today


def _in_replies(recorded: layout.Reply, today: layout.Reply) -> Iterator[Difference]:
    yield from _in_texts("the reply's reasoning", recorded.reasoning, today.reasoning)
    yield from _in_texts("the reply's text", recorded.content, today.content)
    yield from _in_blocks("the reply's call", recorded.calls, today.calls)
    yield from _in_values("output tokens", recorded.output_tokens, today.output_tokens)
    yield from _in_values("reasoning tokens", recorded.reasoning_tokens, today.reasoning_tokens)


def _in_blocks(noun: str, recorded: list[layout.Block], today: list[layout.Block]) -> Iterator[Difference]:
    for number, (old, new) in enumerate(zip_longest(recorded, today), 1):
        if old and new and block_title(old) == block_title(new):
            yield from _in_texts(f"{noun} {number} ({block_title(old)})", old.text, new.text)
        else:
            yield Difference(f"{noun} {number}", _summary(old), _summary(new))


def _in_texts(where: str, recorded: str, today: str) -> Iterator[Difference]:
    if recorded != today:
        place = next(place for place, (old, new) in enumerate(zip_longest(recorded, today)) if old != new)
        yield Difference(f"{where}, from character {place + 1}", _excerpt(recorded, place), _excerpt(today, place))


def _in_values(where: str, recorded: object, today: object) -> Iterator[Difference]:
    if recorded != today:
        yield Difference(where, str(recorded), str(today))


def _summary(block: layout.Block | None) -> str:
    if block is None:
        return "none"
    return f"{block_title(block)} {_excerpt(block.text, 0)}"


def _excerpt(text: str, place: int) -> str:
    start = max(place - _BEFORE, 0)
    end = place + _AFTER
    excerpt = repr(text[start:end])
    if start:
        excerpt = "…" + excerpt
    if end < len(text):
        excerpt += "…"
    return excerpt
