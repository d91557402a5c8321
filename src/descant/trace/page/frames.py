"""What the API writes for a rerun, and which event of which turn led to each frame."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from descant.api.framing import SSE
from descant.api.wire import encode
from descant.core import events as ev
from descant.trace import convert, layout
from descant.trace.asked import read_request
from descant.trace.cards import ABANDONED, real_call_ids
from descant.trace.minted import minted_in, restorer
from descant.trace.passage import ENDS, Source, sources
from descant.trace.rerun import Rerun


class Cause(NamedTuple):
    turn: int
    event: ev.Event
    source: Source
    at: float  # when its batch arrived


@dataclass
class Wire:
    frames: list[str] = field(default_factory=list)
    causes: list[Cause | None] = field(default_factory=list)  # one for each frame
    whole: dict[str, Any] | None = None  # the reply as one body, if it finished

    def add(self, written: bytes, cause: Cause | None = None, last_end: Cause | None = None) -> None:
        """On Responses a text stays open until something follows it, so what closes it belongs to `last_end`."""
        for frame in SSE.split(written):
            name = frame.partition(b"\n")[0]
            closes_earlier = cause and not isinstance(cause.event, ENDS) and name.endswith(b".done")
            self.frames.append(frame.decode().rstrip("\n"))
            self.causes.append(last_end if closes_earlier else cause)


def wire_of(rerun: Rerun, error: layout.Error | None) -> Wire:
    """Encode a rerun with the ids that its reply had, its choices interleaved as they arrived, and no heartbeats."""
    encoder = read_request(rerun.trace).encoder
    wire = Wire()
    wire.add(encoder.start(rerun.recorded.prompt_ids))
    last_end = None
    for cause in _in_order(rerun):
        wire.add(encoder.feed(rerun.turns[cause.turn].choice, [cause.event]), cause, last_end)
        if isinstance(cause.event, ENDS):
            last_end = cause
    finished = not error and all(turn.reply for turn in rerun.turns)
    if error and error.status != ABANDONED:
        wire.add(encoder.fail(convert.load_error(error)))
    elif finished:
        wire.add(encoder.end())

    whole = encoder.whole()
    call_ids = {new: real for each in rerun.turns for new, real in real_call_ids(each).items()}
    restore = restorer(minted_in(whole), rerun.trace.minted, call_ids)
    wire.frames = list(map(restore, wire.frames))
    if finished:
        wire.whole = msgspec.json.decode(restore(encode(whole).decode()), type=dict[str, msgspec.Raw])
    return wire


def _in_order(rerun: Rerun) -> list[Cause]:
    """List the events that were passed on before the first error."""
    causes = []
    failed_at = []
    for index, each in enumerate(rerun.turns):
        found = sources([event for moment in each.moments for event in moment.passed], each.blocks)
        latest = 0.0  # within a turn the order is that of the file, whatever the times say
        for moment in each.moments:
            latest = max(latest, moment.step.at)
            causes += [Cause(index, event, next(found), latest) for event in moment.passed]
            if moment.error:
                failed_at.append(latest)
    causes.sort(key=lambda cause: cause.at)
    return [cause for cause in causes if not failed_at or cause.at <= min(failed_at)]
