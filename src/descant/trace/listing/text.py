"""A listing as plain text: a line for each trace, a line under it for each fault, and a summary."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC

from descant.core.printable import printable
from descant.trace import layout
from descant.trace.listing.entry import Entry

_MOST_FAULTS = 5  # under one trace
_MOST_TOOLS = 20  # in the summary


def listing(entries: Sequence[Entry], total: int) -> str:
    """`total` is the number of traces before any were left out. No name can start a line, or act on a terminal."""
    lines = [*_table(entries), *_summary(entries, total)]
    return "\n".join(line if line.isprintable() else printable(line).replace("\n", "\\n") for line in lines)


def _table(entries: Sequence[Entry]) -> Iterator[str]:
    if not entries:
        return
    width = max(len("model"), *(len(entry.model) for entry in entries))
    yield f"{'time (UTC)':19}  {'request':12}  {'model':{width}}  {'API':9}  status  tools called"
    for entry in entries:
        time = entry.time.astimezone(UTC).isoformat(" ")[:19]
        start = f"{time}  {entry.id:12.12}  {entry.model:{width}}  {entry.api:9}  {entry.status or '-':<6}"
        yield f"{start}  {_tools(entry.tools)}".rstrip()
        if entry.faults:
            yield from _faults(entry)
    yield ""


def _tools(names: list[str]) -> str:
    if len(names) < 2:
        return "".join(names)
    return ", ".join(name if count == 1 else f"{name} ({count})" for name, count in Counter(names).items())


def _faults(entry: Entry) -> Iterator[str]:
    for fault in entry.faults[:_MOST_FAULTS]:
        yield f"    {_title(fault)}: {fault.problem}"
    if len(entry.faults) > _MOST_FAULTS:
        yield f"    and {len(entry.faults) - _MOST_FAULTS:,} more"
    yield f"    {entry.file}"


def _title(fault: layout.Fault) -> str:
    title = fault.kind
    if fault.tool:
        title += f" in {fault.tool}"
    if fault.tried_again:
        title += ", tried again"
    return title


def _summary(entries: Sequence[Entry], total: int) -> Iterator[str]:
    faulty = sum(bool(entry.faults) for entry in entries)
    shown = f"{total:,}" if len(entries) == total else f"{len(entries):,} of {total:,}"
    yield f"{shown} {'trace' if total == 1 else 'traces'}, {faulty:,} with faults"
    faults = [fault for entry in entries for fault in entry.faults]
    yield from _counts("Faults by kind", Counter(fault.kind for fault in faults))
    yield from _counts("Faults by tool", Counter(fault.tool for fault in faults if fault.tool))


def _counts(title: str, counts: Counter[str]) -> Iterator[str]:
    if not counts:
        return
    yield ""
    yield title
    for name, count in counts.most_common(_MOST_TOOLS):
        yield f"{count:8,}  {name}"
    if len(counts) > _MOST_TOOLS:
        yield f"          and {len(counts) - _MOST_TOOLS:,} more"
