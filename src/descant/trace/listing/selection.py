"""Which traces a listing keeps."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase

from descant.errors import SetupError
from descant.trace.listing.entry import Entry

_AGE = re.compile(r"(\d{1,5})([smhd])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


@dataclass(frozen=True)
class Selection:
    """A trace must meet all that is set. `model` and `tool` may hold wildcards."""

    faults: bool = False
    kinds: frozenset[str] = frozenset()
    since: datetime | None = None
    until: datetime | None = None
    model: str | None = None
    tool: str | None = None

    def keeps(self, entry: Entry) -> bool:
        if self.faults and not entry.faults:
            return False
        if self.kinds and self.kinds.isdisjoint(fault.kind for fault in entry.faults):
            return False
        if self.since and entry.time < self.since:
            return False
        if self.until and entry.time >= self.until:
            return False
        if self.model is not None and not _any_matches([entry.model, entry.requested_model or ""], self.model):
            return False
        return self.tool is None or _any_matches(entry.tools, self.tool)


def read_time(text: str | None, flag: str) -> datetime | None:
    """Read an age such as 2h, or a date or time in ISO 8601, which is in UTC unless it says otherwise."""
    if text is None:
        return None
    age = _AGE.fullmatch(text)
    if age:
        return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        expected = "an age such as 30m, 2h or 7d, or a time such as 2026-12-29T14:30"
        raise SetupError(f"{flag}: expected {expected}, got {text!r}") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _any_matches(names: list[str], pattern: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)
