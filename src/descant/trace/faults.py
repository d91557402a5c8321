"""All that went wrong in a request. The recorder notes it in the trace, so that a listing need not work it out."""

from collections.abc import Iterator
from functools import lru_cache

from descant.core.conversation import Conversation
from descant.formats import Format, format_from_toml
from descant.trace import layout
from descant.trace.asked import read_request, under_rules
from descant.trace.verdicts import Judge, Verdict

_LONGEST_PROBLEM = 500  # characters


def find_faults(trace: layout.Trace, conversation: Conversation | None = None) -> list[layout.Fault]:
    """List a trace's faults. Its request is read again unless `conversation` is given, which may raise RequestError."""
    faults = []
    if trace.error:
        faults.append(layout.Fault("error", trace.error.message[:_LONGEST_PROBLEM]))
    if trace.generation:
        if conversation is None:
            conversation, _ = under_rules(read_request(trace), trace.generation.rules)
        faults += _in_turns(trace, trace.generation, conversation)
    return faults + in_request(trace.request)


def in_request(request: layout.Request) -> list[layout.Fault]:
    fields = [layout.Fault("ignored", f"the field {path} was ignored") for path in request.ignored]
    tools = [layout.Fault("ignored", f"the hosted tool {kind} was skipped") for kind in request.skipped_tools]
    return fields + tools


def _in_turns(trace: layout.Trace, generation: layout.Generation, conversation: Conversation) -> Iterator[layout.Fault]:
    judge = Judge(conversation, trace.request.body, generation, _format(generation.format))
    for choice in generation.choices:
        for turn in choice.turns:
            for verdict in judge.verdicts(turn):
                if verdict.status in layout.FAULT_KINDS:
                    yield _fault(verdict, turn, is_last=turn is choice.turns[-1])


def _fault(verdict: Verdict, turn: layout.Turn, *, is_last: bool) -> layout.Fault:
    fault = layout.Fault(verdict.status, verdict.problem[:_LONGEST_PROBLEM])
    if verdict.block is not None and turn.events[verdict.block].kind == "call":
        call = turn.events[verdict.block]
        fault.tool = call.name
        fault.tried_again = not is_last and not _was_sent(call, turn)
    return fault


def _was_sent(call: layout.Block, turn: layout.Turn) -> bool:
    return turn.reply is not None and any(sent.id == call.id for sent in turn.reply.calls)


@lru_cache(maxsize=16)
def _format(toml: str) -> Format:
    return format_from_toml(toml, "generation.format")
