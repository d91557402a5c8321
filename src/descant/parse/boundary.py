"""What tells an argument reader that its call is over."""

from typing import NamedTuple

from descant.parse.phrases import Phrase


class Boundary(NamedTuple):
    """The deeper inside a value, the more proof it takes, because a marker inside a value is data."""

    ends: Phrase  # between values
    resumes: Phrase  # among arguments that have proved unreadable
    breaks_line: Phrase  # at the start of a line in a raw value
    breaks_json: Phrase  # inside a JSON string; never what a valid string could hold
    breaks: Phrase  # inside any value: nothing but closers before a normal stop
