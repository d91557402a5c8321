"""All that the page shows, as the JSON that its script reads."""

import codecs
from collections.abc import Sequence
from itertools import islice

import msgspec

from descant.core import events as ev
from descant.core.conversation import JsonObject
from descant.core.tokens import TokenTable
from descant.trace import convert
from descant.trace.page.frames import Wire, wire_of
from descant.trace.page.origins import Origin, origins
from descant.trace.replay_file import Replay
from descant.trace.rerun import Rerun, RerunTurn
from descant.trace.wording import error_title, facts, verdict


def page_data(replay: Replay) -> JsonObject:
    trace = replay.trace
    rerun = replay.rerun
    summary = {
        "facts": facts(trace, rerun),
        "verdict": verdict(rerun, len(replay.differences)),
        "differences": replay.differences,
        "error": replay.error and error_title(replay.error),
        "request": _indented(trace.request.body),
    }
    if rerun is None:
        return summary
    wire = wire_of(rerun, replay.error)
    vocabulary = rerun.recorded.vocabulary
    return summary | {
        "controls": list(vocabulary.controls.values()),
        "bytes": {token: piece for token, piece in vocabulary.pieces.items() if not isinstance(piece, str)},
        "prompt": {"ids": rerun.recorded.prompt_ids, "texts": _texts(rerun.recorded.prompt_ids, rerun.tokens)},
        "choices": [_turn(rerun, index, wire) for index in range(len(rerun.turns))],
        "frames": wire.frames,
        "streamed": rerun.request.stream and trace.status == 200,
        "reply": _indented(wire.whole) if wire.whole else None,
    }


def _turn(rerun: Rerun, index: int, wire: Wire) -> JsonObject:
    each = rerun.turns[index]
    ids: list[int] = []
    batches = []
    for number, moment in enumerate(each.moments):
        batches.append(
            {
                "start": len(ids),
                "size": len(moment.step.batch.ids),
                "at": moment.step.at,
                "forced": moment.step.forced,
                "parsed": moment.parsed,
                "frames": wire.spans.get((index, number), (0, 0)),
            }
        )
        ids += moment.step.batch.ids
    reply = each.reply
    return {
        "title": each.title,
        "ids": ids,
        "texts": _texts(ids, rerun.tokens),
        "origins": _by_batch(each, _origins(rerun, each)),
        "batches": batches,
        "blocks": convert.save_events(each.turn.parsed),
        "finish": reply and reply.finish_reason,
    }


def _origins(rerun: Rerun, each: RerunTurn) -> list[Origin]:
    """Read once more, a token at a time, which shows exactly when each event appears."""
    parser = rerun.parser(each.start)
    tokens = rerun.tokens
    ids = each.turn.output_ids
    released = [parser.feed_tokens((token,)) for token in ids]
    match each.turn.parsed[-1:]:
        case [ev.Finish(reason="length")]:
            released.append(parser.finish("length"))
        case [ev.Finish()]:
            released.append(parser.finish("stop"))
    controls = {*tokens.controls.values(), *tokens.stop_ids}
    return origins(_texts(ids, tokens), [token in controls for token in ids], released)


def _by_batch(each: RerunTurn, found: list[Origin]) -> list[Origin]:
    """Give an origin for every token that arrived, in which `released_by` is a batch and no longer a token."""
    moments = list(enumerate(each.moments))
    batch_of = [number for number, moment in moments for _ in range(moment.read)]
    batch_of_finish = max((number for number, moment in moments if moment.parsed), default=0)
    batch_of.append(batch_of_finish)

    remaining = iter(found)
    placed = []
    for number, moment in moments:
        for role, block, token in islice(remaining, moment.read):
            if token is None:
                placed.append(Origin(role, block, number))
            else:
                placed.append(Origin(role, block, batch_of[token]))
        unread = len(moment.step.batch.ids) - moment.read
        placed += [Origin("unread", None, number)] * unread
    return placed


def _texts(ids: Sequence[int], tokens: TokenTable) -> list[str]:
    """Decode each token. A character that is split between tokens belongs to the last of them."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    return [decoder.decode(tokens.pieces[token], place == len(ids)) for place, token in enumerate(ids, 1)]


def _indented(value: JsonObject) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()
