"""Descant's own values as a trace spells them, and back."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from descant.core import events as ev
from descant.core.tokens import TokenTable
from descant.engines import Batch, Ending
from descant.errors import DescantError
from descant.runner import Outcome, Step
from descant.trace import layout

_UNKNOWN = "\ufffd".encode()  # how the parser reads an id that is outside the vocabulary


def save_vocabulary(tokens: TokenTable, used: set[int]) -> layout.Vocabulary:
    """Save all the control tokens, and of the others those that are `used`."""
    ordinary = sorted(used.difference(tokens.controls.values()))
    pieces = {token: _save_piece(_piece_of(token, tokens)) for token in ordinary}
    return layout.Vocabulary(dict(tokens.controls), sorted(tokens.stop_ids), pieces)


def load_vocabulary(saved: layout.Vocabulary) -> TokenTable:
    pieces = {token: spelling.encode() for spelling, token in saved.controls.items()}
    pieces |= {token: _load_piece(piece) for token, piece in saved.pieces.items()}
    return TokenTable(_SparsePieces(pieces), saved.controls, frozenset(saved.stop_ids))


def save_step(step: Step, started: float) -> layout.Batch:
    batch = step.batch
    end = batch.ending
    ending = None
    if end:
        ending = layout.Ending(end.reason, end.cached_tokens, end.exact, end.output_tokens)
    logprobs = [_save_logprob(entry) for entry in batch.logprobs]
    at = round(step.at - started, 4)
    return layout.Batch(at, batch.ids, step.forced, logprobs, ending, batch.cached_tokens, batch.prompt_tokens)


def load_step(saved: layout.Batch) -> Step:
    end = saved.ending
    ending = None
    if end:
        ending = Ending(end.reason, end.cached_tokens, end.exact, end.output_tokens)
    logprobs = tuple(map(_load_logprob, saved.logprobs))
    return Step(saved.at, Batch(saved.ids, logprobs, ending, saved.cached_tokens, saved.prompt_tokens), saved.forced)


def save_error(error: DescantError) -> layout.Error:
    return layout.Error(error.status, error.code, str(error), error.param)


def load_error(saved: layout.Error) -> DescantError:
    error = DescantError(saved.message)
    error.status = saved.status
    error.code = saved.code
    error.param = saved.param
    return error


def save_events(events: Iterable[ev.Event]) -> list[layout.Block]:
    """Save events as blocks, each with its deltas joined."""
    blocks: list[layout.Block] = []
    deltas: dict[int, list[str]] = {}  # by the position of their block
    for event in events:
        match event:
            case ev.ReasoningDelta() | ev.TextDelta() | ev.ArgumentsDelta():
                deltas.setdefault(len(blocks) - 1, []).append(event.text)
            case ev.ReasoningStart():
                blocks.append(layout.Block("reasoning", "", "open"))
            case ev.TextStart():
                blocks.append(layout.Block("text", "", "open"))
            case ev.CallStart():
                blocks.append(layout.Block("call", "", "open", event.id, event.name))
            case ev.ReasoningEnd() | ev.TextEnd():
                blocks[-1].status = event.status
            case ev.CallEnd():
                blocks[-1].status = event.status
                blocks[-1].repairs = list(event.repairs)
    for position, texts in deltas.items():
        blocks[position].text = "".join(texts)
    return blocks


def save_reply(outcome: Outcome | None) -> layout.Reply | None:
    """Save a turn's reply, if it finished."""
    if outcome is None or outcome.fault:
        return None
    reply = outcome.reply
    usage = outcome.usage
    calls = [
        layout.Block("call", call.arguments, call.status, call.id, call.name, list(call.repairs))
        for call in reply.tool_calls
    ]
    return layout.Reply(
        reply.reasoning, reply.content, calls, outcome.reason, usage.output_tokens, usage.reasoning_tokens
    )


def _piece_of(token: int, tokens: TokenTable) -> bytes:
    if 0 <= token < len(tokens.pieces):
        return tokens.pieces[token]
    return _UNKNOWN


def _save_piece(piece: bytes) -> layout.Piece:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)


def _load_piece(piece: layout.Piece) -> bytes:
    if isinstance(piece, str):
        return piece.encode()
    return bytes(piece)


def _save_logprob(entry: ev.Logprob) -> layout.Logprob:
    value = None
    if math.isfinite(entry.logprob):
        value = entry.logprob
    return layout.Logprob(_save_piece(entry.token), value, [_save_logprob(other) for other in entry.top])


def _load_logprob(saved: layout.Logprob) -> ev.Logprob:
    value = saved.logprob
    if value is None:
        value = -math.inf
    return ev.Logprob(_load_piece(saved.token), value, tuple(map(_load_logprob, saved.top)))


class _SparsePieces(Sequence[bytes]):
    def __init__(self, pieces: Mapping[int, bytes]) -> None:
        self._pieces = pieces
        self._size = max([-1, *pieces]) + 1

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, token: Any) -> Any:
        if token >= self._size:
            raise IndexError(token)
        return self._pieces.get(token, b"")
