"""The order in which a format is looked for: known, learned, partly known, and last the checkpoint's own word."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from descant.detect.frame import Frame, learn_frame
from descant.detect.learn import learn
from descant.detect.probes import ANSWER, ONE_CALL, Probes
from descant.detect.response_template import format_from_response_template
from descant.detect.tailor import framed, likeness, tailor, tailor_by_instructions
from descant.detect.verify import first_fault
from descant.errors import FormatError
from descant.formats import FORMATS, Format
from descant.prompt.template import FALLBACK_FORMAT

Source: TypeAlias = Literal["known", "partial match", "learned", "response_template", "no calls"]

_ADVICE = "Choose a format with --format NAME, or declare one with --format FILE.toml; `descant formats` lists them."


class Detection(Struct, frozen=True):
    """`note` says why a better source did not do."""

    format: Format
    source: Source
    note: str = ""


def detect_format(
    template_source: str,
    *,
    special_tokens: Mapping[str, str] | None = None,
    response_template: Mapping[str, Any] | None = None,
) -> Format:
    """The format that a chat template writes, spelled as that template spells it.

    `special_tokens` are the template's variables such as `eos_token`. A FormatError says what was tried.
    """
    return examine_template(template_source, special_tokens=special_tokens, response_template=response_template).format


def examine_template(
    template_source: str,
    *,
    special_tokens: Mapping[str, str] | None = None,
    response_template: Mapping[str, Any] | None = None,
    known: Collection[Format] = FORMATS.values(),
) -> Detection:
    """`detect_format`, with how the format was found. `known` are the families to try before learning."""
    probes = Probes(template_source, special_tokens)
    if not probes.turn(ANSWER).strip():
        cause = probes.refusal or "it does not write an assistant's answer after a user's message"
        raise FormatError(f"the chat template cannot be probed: {cause}. {_ADVICE}")
    frame = learn_frame(probes)
    tried: list[str] = []
    if probes.writes_calls and (found := _from_calls(known, frame, probes, tried)):
        return found
    if response_template is not None:
        try:
            declared = format_from_response_template(response_template)
        except FormatError as error:
            tried.append(f"The checkpoint's response_template is of no use: {error}.")
        else:
            stop = declared.stop or framed(declared, frame, probes).stop
            return Detection(replace(declared, stop=stop), "response_template", " ".join(tried))
    if not probes.writes_calls:
        return Detection(framed(replace(FALLBACK_FORMAT, stop=()), frame, probes), "no calls", " ".join(tried))
    sample = f"It writes a call as {probes.turn(ONE_CALL)[:400]!r}."
    raise FormatError(" ".join(("cannot read the chat template's tool calls.", sample, *tried, _ADVICE)))


def _from_calls(known: Collection[Format], frame: Frame, probes: Probes, tried: list[str]) -> Detection | None:
    """Adds to `tried` each way that fails."""
    families = sorted(known, key=lambda family: -likeness(family, frame))
    fitted = next(filter(None, (tailor(family, frame, probes) for family in families)), None)
    fault = first_fault(fitted, frame, probes) if fitted else None
    if fitted and not fault:
        return Detection(fitted, "known")
    tried.append(f"{fitted} has its markers, but {fault}." if fitted else f"None of {len(known)} known formats fits.")
    try:
        learned = _learn(frame, probes)
    except FormatError as error:
        tried.append(f"Learning a format failed: {error}.")
    else:
        relative = next(_with_relatives(learned, families, frame, probes), None)
        return Detection(relative, "known") if relative else Detection(learned, "learned", tried[0])
    if fitted:
        return Detection(fitted, "partial match", f"The template's history does not read back exactly: {fault}.")
    if fitted := next(filter(None, (tailor_by_instructions(family, frame, probes) for family in families)), None):
        return Detection(fitted, "partial match", "The prompt asks for a wrapper that the template's history lacks.")
    return None


def _learn(frame: Frame, probes: Probes) -> Format:
    learned = tailor(learn(frame, probes), frame, probes)
    if learned is None:
        raise FormatError("what its calls have in common does not account for all that it writes")
    if fault := first_fault(learned, frame, probes):
        raise FormatError(fault)
    return learned


def _with_relatives(learned: Format, families: list[Format], frame: Frame, probes: Probes) -> Iterator[Format]:
    """Each family that reads the template although no spelling of its own is the template's, with that one added."""
    for family in families:
        if _calls_alike(family, learned):
            tailored = tailor(replace(family, calls=(*learned.calls, *family.calls)), frame, probes)
            if tailored and not first_fault(replace(tailored, calls=family.calls), frame, probes):
                yield tailored


def _calls_alike(family: Format, learned: Format) -> bool:
    """Whether the two open their calls with the same markers."""
    if family.header and learned.header:
        return (family.header.channel, family.calls[0].syntax) == (learned.header.channel, learned.calls[0].syntax)
    return _openers(learned) <= _openers(family)


def _openers(format: Format) -> set[tuple[str, str, frozenset[str]]]:
    return {
        (spelling.syntax, spelling.wrapper_ends[0].strip(), frozenset(spelling.members or [spelling.call]))
        for spelling in format.calls
    }
