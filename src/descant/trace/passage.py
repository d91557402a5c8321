"""Which of the parser's blocks each event that was passed on comes from.

Between the parser and the API a call can be held, mended, dropped or turned into text. The server keeps no map of
that, which would cost every request, so it is worked out here from the two series of events.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from descant.core import events as ev
from descant.trace import layout

STARTS = (ev.ReasoningStart, ev.TextStart, ev.CallStart)
ENDS = (ev.ReasoningEnd, ev.TextEnd, ev.CallEnd)


class Source(NamedTuple):
    block: int | None  # none for an event that belongs to no block, such as the finish
    characters: range | None = None  # of the block's text, for a delta that repeats them
    tokens: range | None = None  # among those that the turn read, for an event that reports their ids


def sources(passed: Sequence[ev.Event], blocks: Sequence[layout.Block]) -> Iterator[Source]:
    """Yield the source of each of a turn's events."""
    number = -1
    offset = 0
    reported = 0
    for place, event in enumerate(passed):
        if isinstance(event, STARTS):
            following = passed[place + 1 : place + 3]  # log probabilities may come before the first delta
            later = range(number + 1, len(blocks))
            number = next(other for other in later if _starts(blocks[other], event, following))
            offset = 0
        if isinstance(event, ev.DELTAS) and blocks[number].text.startswith(event.text, offset):
            yield Source(number, range(offset, offset + len(event.text)))
            offset += len(event.text)
        elif isinstance(event, (*STARTS, *ev.DELTAS, *ENDS)):
            yield Source(number)
        elif isinstance(event, ev.Tokens):
            yield Source(None, tokens=range(reported, reported + len(event.ids)))
            reported += len(event.ids)
        else:
            yield Source(None)


def _starts(block: layout.Block, start: ev.Event, following: Sequence[ev.Event]) -> bool:
    if isinstance(start, ev.CallStart):
        return block.id == start.id
    if isinstance(start, ev.ReasoningStart):
        return block.kind == "reasoning"
    if block.kind == "call":  # a broken call to a tool that takes only whole ones is sent as text
        texts = [event.text for event in following if isinstance(event, ev.TextDelta)]
        return block.status == "invalid" and texts[:1] == [f"{block.name}({block.text})"]
    return block.kind == "text"
