"""A format and its tools, written in each engine's constraint language, and the checks that stand behind them."""

from descant.grammar.planner import Plan, plan
from descant.grammar.validation import Validator, input_problem, longest_quick, weight_of

__all__ = ["Plan", "Validator", "input_problem", "longest_quick", "plan", "weight_of"]
