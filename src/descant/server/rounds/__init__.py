"""Replies that take the model more than one prompt: those with a compaction, or with tools that the server runs."""

from descant.server.rounds.rounds import Rounds
from descant.server.rounds.work import Work, plan_work, prompt_as_planned

__all__ = ["Rounds", "Work", "plan_work", "prompt_as_planned"]
