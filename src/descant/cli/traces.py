"""`descant traces`: list a folder of traces, and find those that went wrong."""

import sys
from collections.abc import Iterable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import typer

from descant.core.printable import printable
from descant.errors import SetupError
from descant.trace.layout import FAULT_KINDS
from descant.trace.listing.entry import Entry, read_entry, trace_files
from descant.trace.listing.selection import Selection, read_time
from descant.trace.listing.text import listing

T = TypeVar("T")

_WHEN = "an age such as 2h, or a time in UTC such as 2026-12-29T14:30"


def traces(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `descant serve --record` wrote.")],
    faults: Annotated[bool, typer.Option("--faults", help="Only traces in which something went wrong.")] = False,
    kind: Annotated[
        list[str] | None,
        typer.Option("--kind", metavar="KIND", help=f"Only traces with such a fault: {', '.join(FAULT_KINDS)}."),
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"Only from then on: {_WHEN}.")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Only before then.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Only this model. * is a wildcard.")] = None,
    tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only with a call to this tool. * is a wildcard.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object for each trace.")] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page that sorts, filters and opens them.")
    ] = None,
) -> None:
    """List recorded requests, with the tools that were called and what went wrong."""
    selection = Selection(
        faults, _kinds(kind or []), read_time(since, "--since"), read_time(until, "--until"), model, tool
    )
    entries = _read(trace_files(folder))
    chosen = list(filter(selection.keeps, entries))
    if html:
        # Imported here so that a plain listing does not wait for the APIs and the grammars.
        from descant.trace.page.folder import write_folder_page

        for warning in write_folder_page(folder, entries, chosen, html, _with_progress):
            _warn(warning)
    if as_json:
        typer.echo(msgspec.json.Encoder().encode_lines(chosen), nl=False)
    else:
        _print(listing(chosen, len(entries)))


def _kinds(given: list[str]) -> frozenset[str]:
    kinds = frozenset(kind for several in given for kind in several.split(","))
    for unknown in kinds.difference(FAULT_KINDS):
        raise SetupError(f"--kind: expected one of {', '.join(FAULT_KINDS)}, got {unknown!r}")
    return kinds


def _read(files: list[Path]) -> list[Entry]:
    entries = []
    problems = []
    for file in _with_progress(files, "Reading traces"):
        try:
            entries.append(read_entry(file))
        except SetupError as problem:
            problems.append(str(problem))
    for damage in sorted(problems):
        _warn(f"skipped {damage}")
    return sorted(entries, key=attrgetter("time", "file"))


def _with_progress(items: Sequence[T], title: str) -> Iterable[T]:
    # Imported here so that other commands do not pay for rich.
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, title, console=console, transient=True) if console.is_terminal else items


def _warn(message: str) -> None:
    typer.echo(f"descant: {printable(message)}", err=True)


def _print(text: str) -> None:
    encoding = sys.stdout.encoding
    typer.echo(text.encode(encoding, "backslashreplace").decode(encoding))
