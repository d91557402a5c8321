"""From a Conversation to events: the one way through, for all three APIs."""

from descant.generate.generator import Generator, Job, Policy, Progress
from descant.generate.turn import Step, Turn

__all__ = ["Generator", "Job", "Policy", "Progress", "Step", "Turn"]
