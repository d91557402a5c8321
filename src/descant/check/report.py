"""A report as a table for people, or as JSON for programs. Whatever a server said is shown as plain text."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from descant.check.reading import Finding, merge
from descant.check.run import Report, Result

_JSON_VERSION = 1
_STYLES = {"pass": "green", "fault": "bold red", "model": "yellow", "refused": "yellow"}
_LONGEST_NOTE, _LONGEST_EVENT = 140, 360


def as_json(report: Report) -> str:
    return json.dumps({"version": _JSON_VERSION, **asdict(report)}, indent=2)


def as_table(report: Report) -> RenderableType:
    table = Table("API", "Probe", "Verdict", "Note", box=None, pad_edge=False)
    for column in table.columns[:3]:
        column.no_wrap = True
    for result in report.results:
        verdict = Text(result.verdict, _STYLES.get(result.verdict, "dim"))
        table.add_row(result.api, result.probe, verdict, _plain(result.note, _LONGEST_NOTE))
    counts = Counter(result.verdict for result in report.results)
    summary = Text(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()), "bold")
    heading = _plain(f"{report.model} at {report.url}", _LONGEST_EVENT, "bold")
    return Group(heading, "", table, *_faults(report), *_warnings(report), "", summary)


def _by_api(report: Report) -> Iterator[tuple[str, list[Result]]]:
    for api in dict.fromkeys(result.api for result in report.results):
        yield api, [result for result in report.results if result.api == api]


def _faults(report: Report) -> Iterator[RenderableType]:
    """Each fault once per API, with the events of the first probe that met it."""
    for api, results in _by_api(report):
        for fault in merge(fault for result in results for fault in result.faults):
            probes = [result.probe for result in results if any(fault.is_like(other) for other in result.faults)]
            yield ""
            yield Text.assemble(("fault ", _STYLES["fault"]), _headline(api, fault))
            yield Padding.indent(Text(f"in: {', '.join(probes)}"), 2)
            for event in fault.events:
                yield Padding.indent(_plain(event, _LONGEST_EVENT, "dim"), 2)


def _warnings(report: Report) -> list[RenderableType]:
    lines: list[RenderableType] = [
        Text.assemble(("warning ", "yellow"), _headline(api, warning))
        for api, results in _by_api(report)
        for warning in merge(warning for result in results for warning in result.warnings)
    ]
    return ["", *lines] if lines else []


def _headline(api: str, finding: Finding) -> Text:
    return _plain(f"{api} {finding.rule}: {finding.message}", _LONGEST_EVENT)


def _plain(text: str, longest: int, style: str = "") -> Text:
    """Shortened in the middle, with control characters spelled out so that they cannot drive the terminal."""
    if len(text) > longest:
        text = f"{text[: longest * 2 // 3]} … {text[-longest // 3 :]}"
    return Text("".join(char if char.isprintable() else ascii(char)[1:-1] for char in text), style, overflow="fold")
