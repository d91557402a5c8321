"""A replay as plain text, fit for a terminal or a bug report."""

from collections.abc import Iterable, Iterator

from descant.core.printable import printable
from descant.core.reply import collect
from descant.trace import layout
from descant.trace.cards import Card, cards_of
from descant.trace.replay_file import Replay
from descant.trace.rerun import RerunTurn
from descant.trace.wording import block_title, error_title, facts, finish_title, left_out, verdict


def report(replay: Replay) -> str:
    """Write the report. A line break inside a name or an error is escaped, so that it cannot pass for a line."""
    lines = [printable(line).replace("\n", "\\n") for line in _lines(replay)]
    return "\n".join(lines)


def _lines(replay: Replay) -> Iterator[str]:
    for name, value in facts(replay.trace, replay.rerun).items():
        yield f"{name:9} {value}"
    for title, names in left_out(replay.trace.request).items():
        yield f"{title.lower()}: {names}"
    if replay.rerun:
        for each in replay.rerun.turns:
            yield ""
            if each.title:
                yield each.title
            yield from _turn(each, cards_of(replay.rerun, each, replay.error))
    if replay.error:
        yield from ("", f"error: {error_title(replay.error)}")
    yield from ("", verdict(replay.rerun, len(replay.differences)))
    for where, recorded, today in replay.differences:
        yield from ("", where, f"  recorded  {recorded}", f"  today     {today}")


def _turn(each: RerunTurn, cards: list[Card]) -> Iterator[str]:
    turn = each.turn
    by_block = {card.block: card for card in cards}
    for number, block in enumerate(each.blocks):
        card = by_block.get(number)
        yield f"call {card.name}: {card.title}" if card and card.name else block_title(block)
        yield from _indented(block.text.split("\n"))
        yield from _remarks(card)
    yield from _remarks(by_block.get(None))
    if turn.outcome and turn.outcome.bad_call:
        return
    parsed = collect(turn.parsed)
    reply = each.reply
    if reply and (reply.content != parsed.content or len(reply.calls) != len(parsed.tool_calls)):
        yield "after stop strings and the rules for calls, the client gets:"
        yield from _indented(_passed_on(reply))
    yield f"finish: {finish_title(reply)}"


def _remarks(card: Card | None) -> list[str]:
    if card is None:
        return []
    return [f"! {remark}" for remark in (card.problem, card.delivery) if remark]


def _passed_on(reply: layout.Reply) -> Iterator[str]:
    if reply.content:
        yield from _blocks([layout.Block("text", reply.content, "ok")])
    yield from _blocks(reply.calls)
    if not reply.content and not reply.calls:
        yield "no text and no call"


def _blocks(blocks: Iterable[layout.Block]) -> Iterator[str]:
    for block in blocks:
        yield block_title(block)
        yield from _indented(block.text.split("\n"))


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]
