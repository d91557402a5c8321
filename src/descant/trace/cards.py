"""What happened to each call of a replayed turn: what was wrong with it, and what the client got."""

from msgspec import Struct
from msgspec.structs import replace

from descant.core import events as ev
from descant.trace import layout
from descant.trace.passage import sources
from descant.trace.rerun import Rerun, RerunTurn
from descant.trace.verdicts import Judge, Status, Verdict

ABANDONED = 499

_TITLES = {"schema": "against its schema", "leak": "leaked markup"}


class Card(Struct):
    block: int | None
    name: str  # empty unless the parser read a call
    id: str  # as the client got it, if it did
    status: Status
    repairs: list[str]
    problem: str
    at: int | None  # where in the block's text the problem lies
    delivery: str  # what the client got

    @property
    def title(self) -> str:
        title = _TITLES.get(self.status, self.status)
        if self.repairs:
            return f"{title} ({', '.join(self.repairs)})"
        return title


def cards_of(rerun: Rerun, each: RerunTurn, error: layout.Error | None) -> list[Card]:
    """Make a card for each call, and for each text that holds markup. `error` is how the request ends."""
    judge = Judge(rerun.conversation, rerun.trace.request.body, rerun.recorded, rerun.format)
    today = replace(each.recorded, events=each.blocks, reply=each.reply)
    passed = [event for moment in each.moments for event in moment.passed]
    last_passed = {source.block: event for source, event in zip(sources(passed, each.blocks), passed, strict=True)}
    ids = real_call_ids(each)

    cards = []
    for verdict in judge.verdicts(today):
        card = Card(verdict.block, "", "", verdict.status, [], verdict.problem, verdict.at, "")
        last = None if verdict.block is None else last_passed.get(verdict.block)
        if verdict.block is not None:
            block = each.blocks[verdict.block]
            card.name = block.name
            if isinstance(last, ev.CallStart | ev.ArgumentsDelta | ev.CallEnd) and (rerun.is_streamed or not error):
                card.id = ids[block.id]
            card.repairs = list(last.repairs) if isinstance(last, ev.CallEnd) else block.repairs
        card.delivery = _delivery(verdict, last, rerun, each, error)
        cards.append(card)
    return cards


def real_call_ids(each: RerunTurn) -> dict[str, str]:
    """Lead from the id of each of today's calls to the one that it had, or to nothing if it was no call then."""
    recorded = [block for block in each.recorded.events if block.kind == "call"]
    calls = [block for block in each.blocks if block.kind == "call"]
    same = {call.id: old.id for call, old in zip(calls, recorded, strict=False) if call.name == old.name}
    return {call.id: same.get(call.id, "") for call in calls}


def _delivery(
    verdict: Verdict, last: ev.Event | None, rerun: Rerun, each: RerunTurn, error: layout.Error | None
) -> str:
    """Say what the client got. `last` is the last event of the block that was passed on."""
    bad_call = each.turn.outcome and each.turn.outcome.bad_call
    block = None if verdict.block is None else each.blocks[verdict.block]
    if bad_call and block and block.id == bad_call.start.id:
        if bad_call.flaw.must_be_told:
            return "The client never saw it. The model was told of the problem, and got a second try."
        return "The client never saw it. The model wrote it again from its opening, in a second try."
    if error and (last is None or not rerun.is_streamed):
        return _instead(error)
    if block is None or last is None:
        return "The client got nothing of it."
    if isinstance(last, ev.TextStart | ev.TextDelta | ev.TextEnd):
        return "The client got it as text." if verdict.status == "leak" else "The client got it as text, not as a call."
    if not isinstance(last, ev.CallEnd):
        return "The client got its start, and never its end."
    if last.status == "invalid" and block.status != "invalid":
        return "The client got the call without its last brace, so that it is not valid JSON."
    if last.status in ("invalid", "truncated"):
        return "The client got the call, with arguments that are not valid JSON."
    if verdict.problem:
        return "The client got it as an ordinary call."
    if error:
        return f"The client got the call, and then the request ended in the error {error.status}."
    return ""


def _instead(error: layout.Error) -> str:
    if error.status == ABANDONED:
        return "The client left before it was sent."
    return f"The client got the error {error.status} instead."
