"""What the API writes for a rerun."""

from dataclasses import dataclass, field
from typing import Any

from descant.api.framing import SSE
from descant.trace import convert, layout
from descant.trace.asked import read_request
from descant.trace.rerun import Rerun

_ABANDONED = 499


@dataclass
class Wire:
    frames: list[str] = field(default_factory=list)
    spans: dict[tuple[int, int], tuple[int, int]] = field(default_factory=dict)  # turn and batch to its frames
    whole: dict[str, Any] | None = None  # the reply as one body, if it finished

    def add(self, written: bytes) -> tuple[int, int]:
        first = len(self.frames)
        self.frames += [frame.decode().rstrip("\n") for frame in SSE.split(written)]
        return first, len(self.frames)


def wire_of(rerun: Rerun, error: layout.Error | None) -> Wire:
    """Encode a rerun, with its choices interleaved as they arrived and without heartbeats."""
    encoder = read_request(rerun.trace).encoder
    wire = Wire()
    wire.add(encoder.start(rerun.recorded.prompt_ids))
    for turn, batch in _in_order(rerun):
        choice = rerun.turns[turn].choice
        moment = rerun.turns[turn].moments[batch]
        if moment.error:
            break
        wire.spans[turn, batch] = wire.add(encoder.feed(choice, moment.passed))
    if error and error.status != _ABANDONED:
        wire.add(encoder.fail(convert.load_error(error)))
    elif not error and all(turn.reply for turn in rerun.turns):
        wire.add(encoder.end())
        wire.whole = encoder.whole()
    return wire


def _in_order(rerun: Rerun) -> list[tuple[int, int]]:
    timed = []
    for index, turn in enumerate(rerun.turns):
        latest = 0.0  # within a turn the order is that of the file, whatever the times say
        for batch, moment in enumerate(turn.moments):
            latest = max(latest, moment.step.at)
            timed.append((latest, index, batch))
    return [(index, batch) for _, index, batch in sorted(timed)]
