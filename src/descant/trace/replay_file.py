"""A trace beside what today's code makes of it."""

from dataclasses import dataclass
from pathlib import Path

from descant.config.engine import BatchSize
from descant.errors import FormatError, OutputError, RequestError, SetupError
from descant.formats import Format
from descant.trace import convert, layout
from descant.trace.compare import Difference, compare
from descant.trace.reading import read_trace
from descant.trace.rerun import Rerun


@dataclass(frozen=True)
class Replay:
    path: Path
    trace: layout.Trace
    rerun: Rerun | None  # none if the request was refused
    error: layout.Error | None  # how the request ends today
    differences: list[Difference]


def replay_file(path: Path, *, batch_size: BatchSize | None = None, format: Format | None = None) -> Replay:
    """Replay a trace and compare it with its recording. The batching and the format default to its own."""
    trace = read_trace(path)
    if trace.generation is None:
        return Replay(path, trace, None, trace.error, [])
    try:
        rerun = Rerun(trace, trace.generation, batch_size, format)
    except (RequestError, FormatError) as problem:
        raise SetupError(f"{path}: cannot be replayed: {problem}") from None
    asked = rerun.request.choices
    choices = len(trace.generation.choices)
    if asked != choices:
        raise SetupError(f"{path}: the trace is damaged: it has {choices} choices for a request of {asked}")
    error = _error_today(trace.error, rerun)
    return Replay(path, trace, rerun, error, compare(rerun, trace.error, error))


def _error_today(recorded: layout.Error | None, rerun: Rerun) -> layout.Error | None:
    """Work out how the request ends today.

    An error that the tokens caused must arise again. Any other, such as the engine's, stands as it was recorded.
    """
    moments = [moment for each in rerun.turns for moment in each.moments]
    moments.sort(key=lambda moment: moment.step.at)
    errors = [convert.save_error(moment.error) for moment in moments if moment.error]
    if recorded in errors:  # which choice fails first is a matter of timing
        return recorded
    if errors:
        return errors[0]
    # The server gives up on a model that keeps reopening its reasoning. That leaves a turn waiting to be steered.
    given_up = any(each.turn.interrupted and not each.turn.outcome for each in rerun.turns)
    if recorded and recorded.code == OutputError.code and not given_up:
        return None
    return recorded
