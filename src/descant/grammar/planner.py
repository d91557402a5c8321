"""From a request to what one engine can be made to do about it.

A grammar's nodes take hundreds of times the memory of its schemas. So only a small grammar is made in place. Any other
is made in a helper process, which sends back its text.
"""

import json
import math
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from descant.core.apart import TooCostlyError, one_allowance
from descant.core.conversation import Conversation, TurnStart
from descant.core.tokens import Constraint, Dialect, TokenTable
from descant.errors import RequestError
from descant.formats import Format
from descant.formats.patterns import fill, pieces, split
from descant.formats.writer import numbering
from descant.grammar.caching import sized_cache
from descant.grammar.calls import first_call, later_call, text_to_calls
from descant.grammar.demand import Demand, demand_of, demands_anything
from descant.grammar.effort import TooManyNodesError, at_most_nodes
from descant.grammar.gbnf import write_gbnf
from descant.grammar.lark import write_lark
from descant.grammar.markers import Markers
from descant.grammar.rules import TooLargeError
from descant.grammar.turn_grammar import turn_grammar
from descant.grammar.validation import apart_with_checks, lark_problem, weight_of
from descant.grammar.xgrammar import write_structural_tag

_WRITERS = {"lark": write_lark, "gbnf": write_gbnf, "structural_tag": write_structural_tag}
_LONGEST_SOURCE = 2_000_000
_CACHED_CHARACTERS = 16_000_000
_LONGEST_IN_PLACE = 32_000  # characters of a demand
_MOST_NODES_IN_PLACE = 20_000
_FEW_TOOLS = 128  # a full grammar for many more passes every check, and then overflows llguidance's 65,535 symbols


@dataclass(frozen=True)
class Plan:
    """`prefill` goes on the end of the prompt, and to the parser as if the model had written it."""

    constraint: Constraint | None = None
    prefill: str = ""


def plan(
    conversation: Conversation, format: Format, start: TurnStart, tokens: TokenTable, dialect: Dialect | None
) -> Plan:
    """Work out how to hold the model to the request's tool choice and schemas, on an engine that reads `dialect`."""
    if not demands_anything(conversation):
        return Plan()
    with one_allowance():
        demand = demand_of(conversation)
        try:
            return _plan(json.dumps(demand, default=msgspec.structs.asdict), format, start, tokens, dialect)
        except (TooLargeError, TooCostlyError) as error:
            problem = str(error)
        except RecursionError:
            problem = "a schema nests too deeply"
    param = "tools" if demand.tools else "response_format"
    raise RequestError(f"no grammar can be built: {problem}", param=param)


@sized_cache(_CACHED_CHARACTERS, lambda made: len(made.constraint.source) if made.constraint else 0)
def _plan(encoded: str, format: Format, start: TurnStart, tokens: TokenTable, dialect: Dialect | None) -> Plan:
    if len(encoded) > _LONGEST_SOURCE:
        raise TooLargeError(f"the schemas are longer than {_LONGEST_SOURCE:,} characters")
    markers = Markers(format, tokens, sees_controls=dialect == "lark")
    if _may_be_small(encoded):
        with suppress(TooManyNodesError), at_most_nodes(_MOST_NODES_IN_PLACE):
            return _fullest_plan(encoded, format, start, markers, dialect)
    return apart_with_checks(_fullest_plan, encoded, format, start, markers, dialect)


def _may_be_small(encoded: str) -> bool:
    """A schema with patterns or references has needed a helper already, and its few nodes can make a long text."""
    return len(encoded) <= _LONGEST_IN_PLACE and math.isfinite(weight_of(json.loads(encoded)))


def _fullest_plan(encoded: str, format: Format, start: TurnStart, markers: Markers, dialect: Dialect | None) -> Plan:
    demand = msgspec.convert(json.loads(encoded), Demand)
    if len(demand.tools) <= _FEW_TOOLS:
        with suppress(TooLargeError, RecursionError):
            return _plan_for(demand, format, start, markers, dialect, lean=False)
    return _plan_for(demand, format, start, markers, dialect, lean=True)


def _plan_for(
    demand: Demand, format: Format, start: TurnStart, markers: Markers, dialect: Dialect | None, *, lean: bool
) -> Plan:
    # Built for every engine, so that all of them refuse what no output could satisfy.
    grammar = turn_grammar(demand, format, start, markers, lean=lean)
    if dialect not in _WRITERS:
        return _without_grammar(demand, format, start, dialect)
    source = _WRITERS[dialect](grammar)
    if len(source) > _LONGEST_SOURCE:
        raise TooLargeError(f"it would be longer than {_LONGEST_SOURCE:,} characters")
    if dialect == "lark" and (problem := lark_problem(source)):
        raise TooLargeError(problem)
    return Plan(Constraint(dialect, source))


def _without_grammar(demand: Demand, format: Format, start: TurnStart, dialect: Dialect | None) -> Plan:
    if demand.choice.mode == "required":
        return Plan(prefill=_start_of_call(demand, format, start))
    if dialect != "json_schema" or demand.answer_schema is None or demand.tools:
        return Plan()
    # This binds the reply from its first token, so the prompt has to bring the model to where the answer starts.
    constraint = Constraint("json_schema", json.dumps(demand.answer_schema))
    if start == "text":
        return Plan(constraint)
    opener, _ = split(format.text[0], "text")
    return Plan(constraint, _past_reasoning(format, start) + opener)


def _past_reasoning(format: Format, start: TurnStart) -> str:
    if start == "reasoning":
        return format.end_of_reasoning
    return format.opening if start == "turn" else ""


def _start_of_call(demand: Demand, format: Format, start: TurnStart) -> str:
    """Write a call up to the model's first choice: which tool, or else what the arguments are."""
    if start == "calls":
        pattern = fill(later_call(format.calls[0]), **numbering(1))
    else:
        pattern = fill(first_call(format.calls[0]), **numbering(0))
    before_arguments, _ = split(pattern, "arguments")
    if len(demand.tools) == 1:
        written = fill(before_arguments, name=demand.tools[0].name)
    else:
        written = pieces(before_arguments)[0]
    lead = text_to_calls(format) if start == "text" else _past_reasoning(format, start)
    # A tokenizer joins a space to the word after it, so a prompt that ends in one misleads the model.
    return (lead + written).rstrip(" ")
