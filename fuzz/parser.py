"""Coverage-guided fuzzing of the parser: `python -m fuzz.parser SECONDS [libFuzzer options]`. Needs atheris.

An input picks a format and a way to parse, and then builds an output from the format's own fragments and raw bytes.
What must hold is in tests/parse/invariants.py. A failure prints the output; keep it in tests/parse/test_findings.py.
"""

import random

import atheris

from fuzz.run import run

with atheris.instrument_imports(include=["descant.parse"]):
    from descant.formats import FORMATS
    from tests.parse.invariants import check_output
    from tests.parse.outputs import TOOLS, fragments

_FORMATS = list(FORMATS.values())
_STARTS = ("turn", "reasoning", "answer", "text")


def check(data: bytes) -> None:
    if len(data) < 2:
        return
    format, flags = _FORMATS[data[0] % len(_FORMATS)], data[1]
    known = fragments(format)
    pairs = zip(data[2::2], data[3::2], strict=False)
    pieces = (bytes([low]) if high < 32 else known[(high * 256 + low) % len(known)].encode() for high, low in pairs)
    output = b"".join(pieces).decode(errors="replace")
    tools, finish = TOOLS if flags & 3 else None, "length" if flags & 4 else "stop"
    check_output(format, output, tools, finish, _STARTS[flags >> 6], random.Random(flags), as_ids=bool(flags & 8))


if __name__ == "__main__":
    run("parser", check, longest_input=96, usage=__doc__)
