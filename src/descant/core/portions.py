"""A search, a copy or a conversion holds the GIL from its start to its end. So long text is handled in portions."""

from collections.abc import Iterator
from typing import AnyStr

PORTION = 1 << 16


def portions_of(text: AnyStr, start: int = 0) -> Iterator[AnyStr]:
    for place in range(start, len(text), PORTION):
        yield text[place : place + PORTION]
