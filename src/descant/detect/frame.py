"""What a template writes around the calls: reasoning, text, the seams between them and the end of the turn."""

from msgspec import Struct

from descant.detect import markers as m
from descant.detect.probes import (
    ANSWER,
    NAMES,
    ONE_CALL,
    REASONING,
    TEXT,
    TEXT_AND_CALL,
    THOUGHT_ANSWER,
    THOUGHT_CALL,
    Probes,
    assistant,
)
from descant.formats.patterns import fill, split


class Frame(Struct, frozen=True, kw_only=True):
    """The fields mean what a `Format`'s do."""

    opening: str
    reasoning: str  # "" where the template shows none
    text: str
    joiner: str
    closing: str
    stop: str  # after text
    writes_stop: bool  # false: the last turn is left open, and `stop` is how the next message begins
    writes_reasoning: bool  # false: the markers come from the prompt, so their layout is not known

    def calls_onward(self, turn: str) -> str:
        """A turn that has only calls, less the empty blocks before them."""
        turn = m.without_prefix(turn, self.opening) if self.opening.strip() else turn.removeprefix(self.opening)
        empty = [*split(self.reasoning, "reasoning"), fill(self.text, text="") if split(self.text, "text")[1] else ""]
        for block in filter(str.strip, empty):
            if (end := m.skip(turn, block)) is not None:
                turn = turn[end:].removeprefix(m.trailing_space(block))
                turn = m.without_prefix(turn, self.joiner)
        return turn


def learn_frame(probes: Probes) -> Frame:
    before, _, after = (probes.past(ANSWER) or probes.turn(ANSWER)).partition(TEXT)
    tail = probes.turn(ANSWER).partition(TEXT)[2]
    stop = m.last_word(tail)
    text_closer, closing = _split_ending(tail.rstrip().removesuffix(stop), stop, probes)
    text_opener = _text_opener(before, text_closer, probes)
    if text_opener.strip() and not text_closer.strip():
        text_closer, closing = closing.rstrip(), m.trailing_space(closing)
    if [closing.strip()] == probes.head[:1]:  # what ends every message ends the turn, even if an EOS token follows
        stop, closing = closing.strip(), m.leading_space(closing)
    joiner = _joiner(text_closer, stop, probes)
    opener, closer = _written_reasoning(joiner, text_opener, probes)
    written = bool(opener)
    if not written:
        opener, closer = _prompted_reasoning(probes)
    if not opener:
        opener, closer = _dropped_reasoning(probes)
    opening = _opening(opener, text_opener, probes)
    opener, text_opener = (part.removeprefix(opening) for part in (opener, text_opener))
    return Frame(
        opening=opening,
        reasoning=m.drop_leaked_indent(f"{opener}{{reasoning}}{closer}") if opener else "",
        text=f"{text_opener}{{text}}{text_closer}" if (text_opener + text_closer).strip() else "{text}",
        joiner=joiner or opening.strip(),
        closing=m.drop_leaked_indent(closing),
        stop=stop or m.first_marker(after),
        writes_stop=bool(stop),
        writes_reasoning=written,
    )


def _split_ending(ending: str, stop: str, probes: Probes) -> tuple[str, str]:
    """What follows text, as the text's own closer and the part that also follows calls."""
    calls = probes.turn(ONE_CALL).rstrip()
    calls = calls.removesuffix(m.last_word(calls)) if stop else calls
    at = next(seam for seam in (*m.seams(ending), len(ending)) if calls.endswith(ending[seam:]))
    return ending[:at], ending[at:]


def _text_opener(before: str, closer: str, probes: Probes) -> str:
    """What stands before a past answer, unless that is an empty reasoning block or a piece of one."""
    between = probes.turn(THOUGHT_ANSWER).partition(REASONING)[2].partition(TEXT)[0]
    if between.strip():
        is_own = m.squeeze(between).endswith(m.squeeze(before)) and m.squeeze(between) != m.squeeze(before)
    else:
        opener, reasoning_closer = _written_reasoning("", "", probes)
        if not opener:
            opener, reasoning_closer = _prompted_reasoning(probes)
        before, is_own = m.without_prefix(m.without_prefix(before, opener), reasoning_closer), True
    if is_own:
        return before
    mirrored = len(m.units(closer.strip()))  # an opener is built like its closer
    return "".join(m.units(before)[-mirrored:]) if mirrored else ""


def _joiner(text_closer: str, stop: str, probes: Probes) -> str:
    """A turn is a series of messages if the end of its own head comes again inside it."""
    last = "".join(probes.head[-1:])
    is_telling = m.is_marker(last) and last not in probes.turn(ANSWER)
    head = last if is_telling else "".join(probes.head[-2:])
    after_reasoning = probes.turn(THOUGHT_ANSWER).partition(REASONING)[2].partition(TEXT)[0]
    after_reasoning = after_reasoning or probes.turn(THOUGHT_CALL).partition(REASONING)[2].partition(NAMES[0])[0]
    after_text = probes.turn(TEXT_AND_CALL).partition(TEXT)[2].partition(NAMES[0])[0]
    for between in (after_reasoning, "" if stop in after_text else after_text):
        if head and head in between:
            return m.without_prefix(between[: between.rindex(head) + len(head)], text_closer)
    return ""


def _written_reasoning(joiner: str, text_opener: str, probes: Probes) -> tuple[str, str]:
    """The markers around reasoning in history. Some templates keep it only beside calls."""
    opener, _, rest = probes.turn(THOUGHT_ANSWER).partition(REASONING)
    if TEXT in rest:
        closer = rest.partition(TEXT)[0]
        closer = m.without_suffix(closer, text_opener)
    else:
        opener, _, rest = probes.turn(THOUGHT_CALL).partition(REASONING)
        end = m.skip(rest, m.first_marker(rest)) or 0
        closer = rest[:end] + m.leading_space(rest[end:])
    if joiner and joiner in rest:
        closer = rest.partition(joiner)[0]
    if not opener.strip():
        opener = probes.prefill(thinking=True)
    return (opener, closer) if rest and opener.strip() and (closer.strip() or joiner) else ("", "")


def _prompted_reasoning(probes: Probes) -> tuple[str, str]:
    """The markers with which a prompt opens reasoning, or closes it to switch it off."""
    on, off = (probes.prefill(thinking=thinking).strip() for thinking in (True, False))
    if len(shown := m.markers(off)) == 2:  # an empty block
        return off[: off.rindex(shown[1])].rstrip(), shown[1]
    opener, closer, *_ = [*dict.fromkeys(m.markers(on + off)), "", ""]
    if opener and not closer and "/" not in opener and m.mirrored(opener) in probes.source:
        closer = m.mirrored(opener)
    return (opener, closer) if closer else ("", "")


def _dropped_reasoning(probes: Probes) -> tuple[str, str]:
    """The markers of what a template cuts from the start of past answers."""
    for closer in dict.fromkeys(marker for marker in m.markers(probes.source) if marker[1:].startswith(("/", "|/"))):
        past = probes.past(assistant(text=f"{m.mirrored(closer)}{REASONING}{closer}{TEXT}"))
        if TEXT in past and REASONING not in past:
            return m.mirrored(closer), closer
    return "", ""


def _opening(reasoning_opener: str, text_opener: str, probes: Probes) -> str:
    """What every turn begins with: layout, or a message's first marker where the prompt leaves that to the model."""
    turns = [probes.turn(message) for message in (ANSWER, THOUGHT_ANSWER, ONE_CALL)]
    marker = m.first_marker(reasoning_opener)
    if marker and all(m.first_marker(text.removeprefix(marker)) for text in (reasoning_opener, text_opener)):
        return marker if all(turn.startswith(marker) for turn in turns) else ""
    if probes.prefill(thinking=True) or probes.prefill(thinking=False):
        return ""
    if m.leading_space(text_opener) and text_opener.strip():
        return ""  # the space belongs to each message, as in ` to=user`
    return m.drop_leaked_indent("".join(m.shared_units(*(list(m.leading_space(turn)) for turn in turns))))
