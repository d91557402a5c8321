"""Fitting a family's declaration to one template: it reads all that the family does, and writes as the template."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec.structs import replace

from descant.detect import markers as m
from descant.detect.frame import Frame
from descant.detect.layout import lay_out
from descant.detect.probes import (
    KEYS,
    NAMES,
    ONE_CALL,
    TEXT,
    TEXT_AND_CALL,
    TWO_CALLS,
    UNKNOWN_EOS,
    VALUES,
    Probes,
    assistant,
)
from descant.formats import CallSpelling, Format
from descant.formats.patterns import literals, split

T = TypeVar("T")


def tailor(family: Format, frame: Frame, probes: Probes) -> Format | None:
    """The family as this template writes it, if one of its spellings accounts for all the template's markup."""
    text = frame.calls_onward(probes.turn(TWO_CALLS if probes.parallel else ONE_CALL))
    for declared in family.calls:
        if not (found := lay_out(declared, text, parallel=probes.parallel)):
            continue
        spelling, rest = found
        if (stop := _stop_after_calls(rest, frame, probes)) is None:
            continue
        spelling = _with_margins(spelling, m.leading_space(text), m.leading_space(rest), frame)
        calls = (_with_value_style(spelling, probes), *(other for other in family.calls if other is not declared))
        return framed(_with_text_beside_calls(replace(family, calls=calls), frame, probes), frame, probes, stop)
    return None


def tailor_by_instructions(family: Format, frame: Frame, probes: Probes) -> Format | None:
    """The same, for a template whose prompt asks for the family's wrapper while its history leaves that out."""
    declared = family.calls[0]
    opener = m.squeeze(declared.wrapper_ends[0])
    if not any(map(str.isalpha, opener)) or opener not in m.squeeze(probes.instructions()):
        return None
    bare = tailor(replace(family, calls=(replace(declared, wrapper="{calls}"),)), frame, probes)
    return replace(bare, calls=family.calls) if bare else None


def framed(family: Format, frame: Frame, probes: Probes, stop_after_calls: str = "") -> Format:
    """The family with the template's reasoning, text and stop markers."""
    reasoning = frame.reasoning
    if not frame.writes_reasoning:
        # Without a sample of the layout, the family's own is the better guess.
        known = (pattern for pattern in family.reasoning if _mentions(pattern, frame, probes))
        reasoning = next(known, reasoning)
    format = replace(
        family,
        thinks=bool(reasoning),
        reasoning=_first(reasoning, family.reasoning, m.squeeze) if reasoning else family.reasoning,
        text=_first(frame.text, family.text, m.squeeze),
        joiner=frame.joiner or family.joiner,
        opening=frame.opening,
        closing=frame.closing,
    )
    return replace(format, stop=_stops(format, frame.stop, stop_after_calls or frame.stop, probes))


def likeness(family: Format, frame: Frame) -> int:
    """How much besides the calls a family shares with a template. It tells apart families that call alike."""
    return (
        (m.squeeze(frame.reasoning) in map(m.squeeze, family.reasoning))
        + (m.squeeze(frame.text) in map(m.squeeze, family.text))
        + (frame.stop in family.stop)
    )


def _first(chosen: T, others: Iterable[T], key: Callable[[T], object]) -> tuple[T, ...]:
    return (chosen, *(other for other in others if key(other) != key(chosen)))


def _mentions(reasoning: str, frame: Frame, probes: Probes) -> bool:
    if frame.reasoning:
        return m.squeeze(reasoning) == m.squeeze(frame.reasoning)
    opener, closer = (part.strip() for part in split(reasoning, "reasoning"))
    return opener == probes.prefill(thinking=True).strip() or (bool(closer) and closer in probes.source)


def _stop_after_calls(rest: str, frame: Frame, probes: Probes) -> str | None:
    """The marker that ends a turn of calls, or None if `rest` holds markup that nothing explains."""
    rest = m.without_prefix(rest, frame.closing).strip()
    if frame.stop and rest.startswith(frame.stop):
        return frame.stop
    if rest:
        return rest if frame.writes_stop and m.is_marker(rest) else None
    if frame.writes_stop:
        return frame.stop
    return m.first_marker(m.without_prefix(probes.past(ONE_CALL), probes.turn(ONE_CALL))) or frame.stop


def _stops(format: Format, after_text: str, after_calls: str, probes: Probes) -> tuple[str, ...]:
    """The template's own markers; the family's where those are unknown or would also stop a turn halfway."""
    spelling = format.calls[0]
    patterns = (format.joiner, format.reasoning[0], spelling.wrapper, spelling.call, spelling.separator)
    inside = "\0".join(literal for pattern in patterns for literal in literals(pattern))
    declared = [marker for marker in format.stop or (probes.eos,) if marker not in inside]
    ends = [
        marker if marker and marker not in inside and marker != UNKNOWN_EOS else "".join(fallback)
        for marker, fallback in ((after_text, declared[:1]), (after_calls, declared[-1:]))
    ]
    # A template that shares one of its family's markers may have the others too: Llama ends some calls in its own way.
    between = [marker for marker in format.stop if marker in declared and marker not in ends and ends[0] in declared]
    stops = [ends[0], *between, ends[1]] if between else list(dict.fromkeys(ends))
    return tuple(filter(None, stops))


def _with_margins(spelling: CallSpelling, before: str, after: str, frame: Frame) -> CallSpelling:
    """Whitespace that the template writes around its calls even when they stand alone."""
    before, after = m.drop_leaked_indent(before), m.drop_leaked_indent(after).removesuffix(frame.closing)
    if frame.joiner:
        return spelling
    if not spelling.wraps_each and spelling.wrapper != "{calls}":
        return replace(spelling, wrapper=before + spelling.wrapper.lstrip() + after)
    if spelling.wraps_each and spelling.separator.startswith(after):
        spelling = replace(spelling, wrapper=spelling.wrapper + after, separator=spelling.separator.removeprefix(after))
    if spelling.wraps_each and before and spelling.separator.endswith(before):
        wrapper = before + spelling.wrapper.lstrip()
        spelling = replace(spelling, wrapper=wrapper, separator=spelling.separator.removesuffix(before))
    return spelling


def _with_value_style(spelling: CallSpelling, probes: Probes) -> CallSpelling:
    if spelling.syntax == "python":
        return replace(spelling, quote="'" if f"'{VALUES[0]}'" in probes.turn(ONE_CALL) else "")
    if spelling.syntax == "tags" or spelling.quotes_all:
        turn = probes.turn(assistant((NAMES[0], {KEYS[0]: [VALUES[0]]})))
        return replace(spelling, values="python" if repr([VALUES[0]]) in turn else "json")
    return spelling


def _with_text_beside_calls(format: Format, frame: Frame, probes: Probes) -> Format:
    """Where text goes in a turn with calls. A template that drops such text leaves the family's way standing."""
    before, found, after = probes.turn(TEXT_AND_CALL).partition(TEXT)
    if not found or (frame.reasoning and m.squeeze(before) == m.squeeze(split(frame.reasoning, "reasoning")[0])):
        return format
    if NAMES[0] in before:
        return replace(format, text_after_calls=True)
    opener, closer = split(frame.text, "text")
    if frame.joiner:
        own = before.removeprefix(frame.opening)
        return format if own == opener else replace(format, preamble=f"{own}{{text}}{closer}")
    if not m.squeeze(before).endswith(m.squeeze(opener)):
        format, closer = replace(format, preamble="{text}"), ""
    spelling = format.calls[0]
    gap = m.drop_leaked_indent(m.leading_space(m.without_prefix(after, closer)))
    spelling = replace(spelling, gap=gap.removesuffix(m.leading_space(spelling.wrapper)))
    return replace(format, calls=(spelling, *format.calls[1:]), text_after_calls=False)
