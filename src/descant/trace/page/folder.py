"""Many traces as one HTML file: their list, their conversations, and as many of their own pages as fit."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from msgspec.structs import asdict

from descant.core.conversation import JsonObject
from descant.core.surrogates import without_surrogates
from descant.errors import SetupError
from descant.trace.listing.conversations import Conversations
from descant.trace.listing.entry import Entry
from descant.trace.listing.extension import extension
from descant.trace.page.data import page_data
from descant.trace.page.document import packed, write_document
from descant.trace.reading import read_trace
from descant.trace.replay_file import replay_file

Progress: TypeAlias = Callable[[Sequence[Entry], str], Iterable[Entry]]

MOST_BYTES = 64 << 20  # of traces in one page, beyond which a browser is slow to open it


def write_folder_page(
    folder: Path, entries: list[Entry], chosen: list[Entry], path: Path, progress: Progress
) -> list[str]:
    """Write the page for the `chosen` of a folder's `entries`, both oldest first. Give warnings about what it lacks."""
    if path.name.endswith(".trace.json"):
        raise SetupError(f"cannot write the page to {path}, which is the name of a trace")
    rows = {entry.file: asdict(entry) | {"number": number} for number, entry in enumerate(chosen)}
    _add_previous_turns(rows, progress(entries, "Following conversations"))
    most_wanted = sorted(chosen, key=lambda entry: (bool(entry.faults), entry.time), reverse=True)
    packs, warnings = _pack(rows, progress(most_wanted, "Replaying traces"))
    listing = {"folder": without_surrogates(str(folder)), "rows": list(rows.values())}
    write_document(path, packs | {"listing": packed(listing)})
    return warnings


def _add_previous_turns(rows: dict[str, JsonObject], entries: Iterable[Entry]) -> None:
    """A previous turn is looked for among all the traces, since a filter may have left it out of the page."""
    conversations = Conversations()
    read = lru_cache(maxsize=16)(lambda file: read_trace(Path(file)))
    first_turns: dict[str, str] = {}
    turn_numbers: dict[str, int] = {}
    for entry in entries:
        try:
            trace = read(entry.file)
            link = conversations.add(entry.file, trace)
            earlier = read(link.file).generation if link and entry.file in rows else None
        except SetupError:  # it is named when it is replayed
            continue
        first_turns[entry.file] = first_turns[link.file] if link else entry.file
        turn_numbers[entry.file] = turn_numbers[link.file] + link.missing + 1 if link else 1
        row = rows.get(entry.file)
        if row is None:
            continue
        row |= {"conversation": first_turns[entry.file], "turn": turn_numbers[entry.file]}
        if link:
            row |= {"previous": link.file, "missing": link.missing}
        if link and earlier and trace.generation:
            row["extension"] = extension(earlier, link.choice, trace.generation)


def _pack(rows: dict[str, JsonObject], entries: Iterable[Entry]) -> tuple[dict[str, str], list[str]]:
    packs = {}
    warnings = []
    size = 0
    without_room = 0
    for entry in entries:
        row = rows[entry.file]
        if size >= MOST_BYTES:
            row["absent"] = "The page had no room for this trace."
            without_room += 1
            continue
        try:
            pack = packed(page_data(replay_file(Path(entry.file))))
        except SetupError as problem:
            row["absent"] = str(problem)
            warnings.append(f"the page lists but cannot open {problem}")
            continue
        packs[f"trace-{row['number']}"] = pack
        size += len(pack)
    if without_room:
        warnings.append(
            f"the page lists {len(rows):,} traces, but has no room to open {without_room:,} of them; "
            "it opens those with faults first, and then the newest. Choose fewer, for example with --since"
        )
    return packs, warnings
