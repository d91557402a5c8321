"""Learning how a template writes a call's arguments."""

import re
from typing import Any

from msgspec.structs import replace

from descant.detect import markers as m
from descant.detect.probes import KEYS, NAMES, ONE_CALL, VALUES, Probes, assistant
from descant.errors import FormatError
from descant.formats import CallSpelling
from descant.formats.patterns import fill, split

_BARE = "{name}{arguments}"
_SAMPLES: dict[str, Any] = {
    "integer": 7,
    "number": 0.5,
    "boolean": True,
    "null": None,
    "array": [7],
    "object": {"a": 7},
}


def _pairs(opener: str, pair: str, closer: str) -> str:
    pairs = (fill(pair, key=key, value=value) for key, value in zip(KEYS, VALUES, strict=True))
    return opener + r"\s*" + r"\s*,\s*".join(pairs) + r"\s*" + closer


_JSON = _pairs(r"\{", r'"{key}"\s*:\s*"{value}"', r"\}")
_PYTHON = _pairs(r"\(", r"""{key}\s*=\s*["']{value}["']""", r"\)")
_GEMMA = rf"\{{{KEYS[0]}:(\S+?){VALUES[0]}\1,{KEYS[1]}:\1{VALUES[1]}\1\}}"
_TAGS = re.compile(f"(.*?){KEYS[0]}(.*?){VALUES[0]}(.*){KEYS[1]}\\2{VALUES[1]}(.*)", re.DOTALL)


def learn_arguments(probes: Probes) -> tuple[CallSpelling, str]:
    """A spelling of which only the arguments are known yet, and the probes' arguments as the template writes them."""
    turn = probes.turn(ONE_CALL)
    if found := re.search(_JSON, turn):
        return CallSpelling(call=_BARE), found[0]
    if found := re.search(_PYTHON, turn):
        return CallSpelling(call=_BARE, syntax="python"), found[0]
    if found := re.search(_GEMMA, turn):
        quotes_all = f"{found[1]}7{found[1]}" in _turn_with(7, probes)
        return CallSpelling(call=_BARE, syntax="gemma", quote=found[1], quotes_all=quotes_all), found[0]
    argument = _argument(turn)
    written = "".join(fill(argument, key=key, value=value) for key, value in zip(KEYS, VALUES, strict=True))
    spelling = CallSpelling(call=_BARE, syntax="tags", argument=argument)
    for refine in (_with_nesting, _with_escape, _with_types):
        spelling = refine(spelling, probes)
    return spelling, written.rstrip()


def _turn_with(value: Any, probes: Probes) -> str:
    return probes.turn(assistant((NAMES[0], {KEYS[0]: value})))


def _argument(turn: str) -> str:
    """Between two arguments stand the closer of one and the opener of the other; the turn's ends say where to cut."""
    if not (found := _TAGS.match(turn)):
        raise FormatError("its arguments are not JSON, Python, Gemma's literals or a tag for each")
    before, middle, between, after = (re.sub("|".join(KEYS), "{key}", part) for part in found.groups())
    for seam in m.seams(between):
        closer, opener = between[:seam], between[seam:]
        if closer.strip() and opener.strip() and after.startswith(closer) and before.endswith(opener.lstrip()):
            return f"{opener.lstrip()}{{key}}{middle}{{value}}{closer}{m.leading_space(opener)}"
    raise FormatError("its arguments do not each have an opening and a closing marker")


def _value_of(spelling: CallSpelling, turn: str) -> str:
    """What stands in the place of the first key's value."""
    opener, closer = split(fill(spelling.argument.rstrip(), key=KEYS[0]), "value")
    return turn.partition(opener)[2].partition(closer)[0]


def _with_nesting(spelling: CallSpelling, probes: Probes) -> CallSpelling:
    member = re.escape(fill(spelling.argument.strip(), key="KEY", value=VALUES[0])).replace("KEY", r"(\w+)")
    found = re.search(member, _value_of(spelling, _turn_with([VALUES[0]], probes)))
    return replace(spelling, syntax="nested", item=found[1]) if found else spelling


def _with_escape(spelling: CallSpelling, probes: Probes) -> CallSpelling:
    awkward = f"{VALUES[0]}<&\n{VALUES[1]}"
    before, found, after = _value_of(spelling, _turn_with(awkward, probes)).partition(awkward)
    return replace(spelling, escape=f"{before}{{value}}{after}") if found and before and after else spelling


def _with_types(spelling: CallSpelling, probes: Probes) -> CallSpelling:
    """A word between key and value that changes with the value's type is its label."""
    opener, _, rest = spelling.argument.partition("{key}")
    middle, closer = split(rest, "value")
    words = re.split(r"(\w+)", middle)

    def words_for(value: Any) -> list[str]:
        return re.split(r"(\w+)", _turn_with(value, probes).partition(KEYS[0])[2])

    at = len(m.shared_units(words, words_for(7)))
    if at % 2 == 0 or at >= len(words) - 1:
        return spelling
    labels = {"string": words[at]} | {kind: "".join(words_for(value)[at : at + 1]) for kind, value in _SAMPLES.items()}
    if len(set(labels.values())) == 2 and list(labels.values()).count(words[at]) == 1:
        labels = {"string": words[at], "*": labels["integer"]}
    middle = "".join([*words[:at], "{type}", *words[at + 1 :]])
    types = tuple((kind, label) for kind, label in labels.items() if label and label != kind)
    return replace(spelling, argument=f"{opener}{{key}}{middle}{{value}}{closer}", types=types)
