"""All that the page shows of one trace, as the JSON that its script reads."""

import json
from itertools import accumulate
from typing import Any

import msgspec
from msgspec.structs import asdict

from descant.core import events as ev
from descant.core.conversation import JsonObject
from descant.trace import layout
from descant.trace.cards import Card, cards_of
from descant.trace.page.frames import Cause, wire_of
from descant.trace.page.history import history_of, mcp_server_of
from descant.trace.page.images import Album, without_long_runs
from descant.trace.page.tokens import TurnTokens, texts_of
from descant.trace.replay_file import Replay
from descant.trace.rerun import Rerun, RerunTurn
from descant.trace.wording import error_title, facts, left_out, verdict

_EXCERPT = 240  # characters of a card's text


def page_data(replay: Replay) -> JsonObject:
    trace = replay.trace
    rerun = replay.rerun
    album = Album()
    resolved = trace.request.resolved
    data = {
        "facts": facts(trace, rerun),
        "verdict": verdict(rerun, len(replay.differences)),
        "differences": replay.differences,
        "error": replay.error and error_title(replay.error),
        "leftOut": left_out(trace.request),
        "request": _request(trace.request, album),
        "stored": _indented(album.without_base64(resolved.history)) if resolved and resolved.history else None,
        "history": history_of(trace, album),
    }
    if rerun:
        data |= _generation(rerun, replay.error, album)
    return data | {"pictures": album.pictures}


def _request(request: layout.Request, album: Album) -> JsonObject:
    unreadable = request.unreadable
    if unreadable is None:
        return {"parts": [_indented(album.without_base64(request.body))], "note": "as the client sent it"}
    note = f"{unreadable.size:,} bytes that could not be read"
    if unreadable.shortened:
        note += ", of which this is the start"
    parts = [unreadable.text] if unreadable.shortened else _around_its_error(unreadable.text)
    return {"parts": list(map(without_long_runs, parts)), "note": note, "open": True}


def _around_its_error(text: str) -> list[str]:
    """Cut broken JSON into what comes before its first error, the character at fault, and the rest."""
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        return [text[: error.pos], text[error.pos : error.pos + 1], text[error.pos + 1 :]]
    except RecursionError:
        pass
    return [text]


def _generation(rerun: Rerun, error: layout.Error | None, album: Album) -> JsonObject:
    wire = wire_of(rerun, error)
    recorded = rerun.recorded
    vocabulary = recorded.vocabulary
    tokens = [TurnTokens(rerun, each) for each in rerun.turns]
    turns = [_turn(each, own, cards_of(rerun, each, error)) for each, own in zip(rerun.turns, tokens, strict=True)]
    images = {image.stop - 1: _picture_of(image, album) for image in recorded.images}
    return {
        "controls": list(vocabulary.controls.values()),
        "bytes": {token: piece for token, piece in vocabulary.pieces.items() if not isinstance(piece, str)},
        "prompt": {"ids": recorded.prompt_ids, "texts": texts_of(recorded.prompt_ids, rerun.tokens), "images": images},
        "choices": turns,
        "frames": wire.frames,
        "links": [cause and _link(cause, tokens[cause.turn]) for cause in wire.causes],
        "streamed": rerun.is_streamed,
        "reply": _indented(wire.whole) if wire.whole else None,
    }


def _picture_of(image: layout.PromptImage, album: Album) -> int | None:
    return album.add(image.base64) if image.base64 else album.number_of(image.digest)


def _turn(each: RerunTurn, tokens: TurnTokens, cards: list[Card]) -> JsonObject:
    steps = [moment.step for moment in each.moments]
    starts = accumulate((len(step.batch.ids) for step in steps), initial=0)
    batches = [
        {"start": start, "size": len(step.batch.ids), "at": step.at, "forced": step.forced}
        for start, step in zip(starts, steps, strict=False)
    ]
    reply = each.reply
    outcome = each.turn.outcome
    return {
        "title": each.title,
        "ids": tokens.ids,
        "texts": tokens.texts,
        "origins": [(origin.role, origin.block, origin.released_by) for origin in tokens.origins],
        "parsed": tokens.parsed,
        "batches": batches,
        "cards": [_card(card, each, tokens) for card in cards],
        "finish": reply and reply.finish_reason,
        "triedAgain": bool(outcome and outcome.bad_call),
    }


def _card(card: Card, each: RerunTurn, tokens: TurnTokens) -> JsonObject:
    """`token` is the one to select for a card: where its problem lies, or else its name."""
    text = ""
    place = tokens.last
    if card.block is not None:
        text = each.blocks[card.block].text
        place = tokens.of_name(card.block)
    if card.block is not None and card.at is not None:
        place = tokens.of_characters(card.block, range(card.at, card.at + 1))[-1:]
    if not card.name:
        text = text[card.at :]
    excerpt = text[:_EXCERPT] + "…" * (len(text) > _EXCERPT)
    shown = {"title": card.title, "text": excerpt, "token": place.start, "server": mcp_server_of(card.name)}
    return asdict(card) | shown


def _link(cause: Cause, tokens: TurnTokens) -> tuple[int, int | None, int, int, bool, float]:
    """Give a frame's turn, its block, its first token and the one after its last, whether it is news, and its time.

    A frame is news if it is the first to carry its tokens. Others only open or close their block, or repeat it.
    """
    block, characters, reported = cause.source
    is_news = isinstance(cause.event, (ev.CallStart, ev.Finish, *ev.DELTAS))
    if reported is not None:
        span = tokens.of_read(reported)
    elif block is None:
        span = tokens.last
    elif characters is not None:
        span = tokens.of_characters(block, characters)
    elif isinstance(cause.event, ev.CallStart):
        span = tokens.of_name(block)
    elif isinstance(cause.event, ev.ReasoningStart | ev.TextStart):
        span = tokens.of_block(block)[:1]
    else:
        span = tokens.of_block(block)
    return cause.turn, block, span.start, span.stop, is_news, cause.at


def _indented(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()
