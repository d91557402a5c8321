"""From a Conversation to events: the one way through, for all three APIs. Nothing here knows of HTTP."""

from descant.runner.job import Generation, Job, ReplyInProgress
from descant.runner.outcome import Outcome, Span
from descant.runner.runner import Progress, Runner
from descant.runner.shortcut import Shortcut, WriteNow
from descant.runner.tally import Step
from descant.runner.turn import Turn

__all__ = [
    "Generation",
    "Job",
    "Outcome",
    "Progress",
    "ReplyInProgress",
    "Runner",
    "Shortcut",
    "Span",
    "Step",
    "Turn",
    "WriteNow",
]
