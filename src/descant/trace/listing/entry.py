"""One trace in brief. Only the fields that a listing shows are decoded, and the rest of the file is passed over."""

from datetime import MAXYEAR, MINYEAR, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from descant.core.surrogates import without_surrogates
from descant.errors import FormatError, RequestError, SetupError
from descant.trace import layout
from descant.trace.reading import read_trace


class Entry(Struct):
    """`descant traces --json` prints this, so its fields may be added to but never renamed."""

    file: str
    id: str
    response_id: str | None
    time: datetime
    seconds: float
    model: str
    requested_model: str | None
    api: str
    status: int | None  # that of the error, even where a stream had begun with 200
    finish: str | None
    tools: list[str]  # those that the model called, in order
    faults: list[layout.Fault]


class _Block(Struct):
    kind: str
    name: str = ""


class _Reply(Struct):
    finish_reason: str


class _Turn(Struct):
    events: list[_Block]
    reply: _Reply | None
    second_tries: list["_Turn"] = []


class _Generation(Struct):
    choices: list[_Turn]


class _Body(Struct):
    model: Any = None


class _Request(Struct):
    api: str
    body: _Body


class _Minted(Struct):
    id: str


class _Brief(Struct):
    descant_trace: int
    id: str
    time: Annotated[datetime, Meta(tz=True)]
    seconds: float
    server: layout.Server
    request: _Request
    status: int | None
    error: layout.Error | None
    generation: _Generation | None
    minted: _Minted | None = None
    faults: list[layout.Fault] | None = None


_DECODER = msgspec.json.Decoder(_Brief)


def trace_files(folder: Path) -> list[Path]:
    try:
        return [path for path in folder.iterdir() if path.name.endswith(".trace.json")]
    except NotADirectoryError:
        raise SetupError(f"{folder} is a file; name its folder, or open it with `descant replay`") from None
    except OSError as error:
        raise SetupError(f"cannot list {folder}: {error.strerror}") from None


def read_entry(file: Path) -> Entry:
    """Read a trace in brief, or raise SetupError."""
    try:
        brief = _DECODER.decode(file.read_bytes())
    except (OSError, ValueError, RecursionError):
        return _read_in_full(file, None)
    if brief.descant_trace != layout.VERSION or brief.faults is None:
        return _read_in_full(file, brief)
    return _entry(file, brief, brief.faults)


def _read_in_full(file: Path, brief: _Brief | None) -> Entry:
    """Take the slow way, which says what is wrong with a damaged file, and finds the faults that an old one lacks."""
    from descant.trace.faults import find_faults  # it needs the APIs and the grammars

    trace = read_trace(file)
    try:
        brief = brief or _DECODER.decode(msgspec.json.encode(trace))  # an editor may have saved it in UTF-16
        faults = find_faults(trace) if trace.faults is None else trace.faults
    except (msgspec.DecodeError, RequestError, FormatError) as problem:
        raise SetupError(f"{file}: the trace is damaged: {problem}") from None
    return _entry(file, brief, faults)


def _entry(file: Path, brief: _Brief, faults: list[layout.Fault]) -> Entry:
    if brief.time.year in (MINYEAR, MAXYEAR):  # which may not exist in UTC
        raise SetupError(f"{file}: the trace is damaged: its time is {brief.time}")
    choices = brief.generation.choices if brief.generation else []
    turns = [turn for choice in choices for turn in (choice, *choice.second_tries)]
    last_reply = turns[-1].reply if turns else None
    requested_model = brief.request.body.model
    return Entry(
        file=without_surrogates(str(file)),
        id=brief.id,
        response_id=brief.minted.id if brief.minted else None,
        time=brief.time,
        seconds=brief.seconds,
        model=brief.server.model,
        requested_model=requested_model if isinstance(requested_model, str) else None,
        api=brief.request.api,
        status=brief.error.status if brief.error else brief.status,
        finish=last_reply.finish_reason if last_reply else None,
        tools=[block.name for turn in turns for block in turn.events if block.kind == "call"],
        faults=faults,
    )
