"""Deriving a declaration from a template's own output.

A declaration is the model's output with placeholders in it. So the probes' words are replaced by placeholders, and
what two calls repeat is told from what they share:

    before {name}…{arguments} between {name}…{arguments} after

If `between` is `after`, a separator and `before`, each call has its own wrapper. If not, the part of `between` that
also ends `before`, and the part that also begins `after`, belong to the call, and the rest of those to one wrapper.
"""

import re

from msgspec.structs import replace

from descant.detect import markers as m
from descant.detect.frame import Frame
from descant.detect.learn_arguments import learn_arguments
from descant.detect.probes import IDS, NAMES, ONE_CALL, TWO_CALLS, Probes
from descant.errors import FormatError
from descant.formats import CallSpelling, Format, Header
from descant.formats.declaration import THINK
from descant.formats.patterns import fill, split

_CORE = re.compile(r"((?:\{id\}(?:(?!\{name\}).)*)?\{name\}(?:(?!\{name\}).)*?\{arguments\})", re.DOTALL)
_OBJECT = re.compile(r'(\{\s*"(?:[^{}]|\{\w+\})*\{arguments\}(?:[^{}]|\{\w+\})*\})')
_COUNTER = re.compile(r"\{(id|index|number)\}")
_NUMBERING = {("0", "1"): "{index}", ("1", "2"): "{number}"}


def learn(frame: Frame, probes: Probes) -> Format:
    """A family of one, still to be tailored and verified. The FormatError says what could not be made out."""
    spelling, arguments = learn_arguments(probes)
    text = _without_ending(frame.calls_onward(probes.turn(TWO_CALLS if probes.parallel else ONE_CALL)), frame)
    for words, placeholder in (([arguments], "{arguments}"), (NAMES, "{name}"), (IDS, "{id}")):
        text = re.sub("|".join(map(re.escape, words)), placeholder, text)
    if probes.parallel:
        text = _with_numbering(text)
    spelling = _factor(spelling, m.drop_leaked_indent(text), frame)
    format = Format(
        name="learned",
        calls=(spelling,),
        reasoning=(frame.reasoning or THINK,),
        text=(frame.text,),
        joiner=frame.joiner,
    )
    return _with_header(format, frame, probes)


def _without_ending(text: str, frame: Frame) -> str:
    last = max(text.rfind(word) for word in (*NAMES, *IDS))
    if frame.stop and frame.stop in text[last:]:
        text = text[: text.index(frame.stop, last)]
    elif frame.writes_stop and m.is_marker(stop := m.last_word(text)):
        text = text.rstrip().removesuffix(stop)
    text = m.without_suffix(text, frame.closing).rstrip()
    return text if frame.joiner else text.lstrip()


def _with_numbering(text: str) -> str:
    """Read both calls backwards from their arguments: a digit that has gone up by one counts the calls."""
    if text.count("{arguments}") != 2:
        raise FormatError("it writes the same arguments differently in two calls")
    first, second, after = (list(part) for part in text.split("{arguments}"))
    for back in range(1, min(len(first), len(second)) + 1):
        if counter := _NUMBERING.get((first[-back], second[-back])):
            first[-back] = second[-back] = counter
        elif first[-back] != second[-back]:
            break
    return "{arguments}".join(map("".join, (first, second, after)))


def _factor(spelling: CallSpelling, text: str, frame: Frame) -> CallSpelling:
    parts = _OBJECT.split(text)
    is_object = len(parts) > 1 and "{name}" in parts[1]
    if not is_object:
        parts = _CORE.split(text)
    if len(parts) == 3 and text.count("{arguments}") == 1:
        before, call, after = parts
        if before.rstrip().endswith("[") and after.lstrip().startswith("]"):
            return replace(spelling, wrapper=f"{before}{{calls}}{after}", call=call, separator=", ")
        return _each_wrapped(replace(spelling, call=call, separator=frame.joiner), before, after, is_object)
    if len(parts) != 5 or parts[1] != parts[3]:
        raise FormatError("its calls are not a name and then arguments, written the same way each time")
    before, call, between, _, after = parts
    if len(between) >= len(before + after) and between.startswith(after) and between.endswith(before):
        separator = between.removeprefix(after).removesuffix(before)
        return _each_wrapped(replace(spelling, call=call, separator=separator), before, after, is_object)
    lead, separator, trail = ("", between, "") if is_object else _split_between(before, between, after)
    wrapper = f"{before.removesuffix(lead)}{{calls}}{after.removeprefix(trail)}"
    return replace(spelling, wrapper=wrapper, call=lead + call + trail, separator=separator)


def _split_between(before: str, between: str, after: str) -> tuple[str, str, str]:
    """The start of a call, the separator and the end of a call, where the separator is as short as can be."""
    seams = [*m.seams(between), len(between)]
    cuts = [
        (start - end, end, start)
        for end in seams
        for start in seams
        if end <= start and after.startswith(between[:end]) and before.endswith(between[start:])
    ]
    _, end, start = min(cuts)
    trail, lead = between[:end].rstrip(), between[start:].lstrip()
    return lead, between[len(trail) : len(between) - len(lead)], trail


def _each_wrapped(spelling: CallSpelling, before: str, after: str, is_object: bool) -> CallSpelling:
    """Markers on lines of their own, or around a JSON object, are a wrapper. Others are part of the call."""
    lead = trail = ""
    if not is_object:
        lead, trail = before.rpartition("\n")[2], m.leading_space(after) + after.lstrip().partition("\n")[0]
    opener, closer = before.removesuffix(lead).strip(), after.removeprefix(trail).strip()
    # A wrapper is the same for every call, and its two ends can be told apart, as those of a code fence cannot.
    is_unclear = _COUNTER.search(opener + closer) or (closer and opener.startswith(closer))
    if is_unclear or not (is_object or (lead and opener and closer)):
        lead, trail = before, after
    wrapper = f"{before.removesuffix(lead)}{{call}}{after.removeprefix(trail)}"
    return replace(spelling, wrapper="{calls}" if wrapper == "{call}" else wrapper, call=lead + spelling.call + trail)


def _with_header(format: Format, frame: Frame, probes: Probes) -> Format:
    """Harmony's shape: messages that differ only in a channel's name, and calls that have a recipient as well."""
    reasoning, text = (m.solid_units(pattern.rpartition("{")[0]) for pattern in (format.reasoning[0], format.text[0]))
    joiner = m.solid_units(format.joiner)
    call = split(fill(format.calls[0].wrapper, call=format.calls[0].call, calls=format.calls[0].call), "arguments")[0]
    recipient = re.search(r"(\w+=)([\w.]*)\{name\}", call)
    if not (recipient and len(reasoning) == len(text) == len(joiner) == 3 and reasoning[::2] == text[::2]):
        return format
    (channel, message), (end, start, author) = text[::2], joiner
    if not (call_channel := re.search(re.escape(channel) + r"(\w+)", call)):
        return format
    text_channels = tuple(dict.fromkeys(name for name in (call_channel[1], text[1]) if name != reasoning[1]))
    header = Header(
        start=start,
        channel=channel,
        constrain=next((marker for marker in m.markers(call) if marker not in (channel, message)), "<|constrain|>"),
        message=message,
        ends=tuple(dict.fromkeys(filter(None, (end, m.last_word(probes.turn(ONE_CALL)), frame.stop)))),
        recipient=recipient[1],
        namespace=recipient[2],
        author=author,
        audiences=(author, "user"),
        reasoning_channels=(reasoning[1],),
        text_channels=text_channels,
    )
    preamble = f"{channel}{text_channels[0]}{message}{{text}}" if len(text_channels) > 1 else ""
    return replace(format, header=header, preamble=preamble)
