"""Formats that no declaration has, on templates of models that do not exist."""

import json

import pytest

from descant import FormatError, collect, detect_format
from descant.detect import examine_template
from descant.formats import write_turn
from tests.detect.checks import assert_usable
from tests.detect.invented import JSON, KEY, NAME, RAW, TOOLS, TURN, each, invent, output_of
from tests.detect.renaming import STYLES, Renaming, markers_of
from tests.support import templates, vocabularies
from tests.support.cases import assert_reply, parse

OBJECT = f'{{"name": "{NAME}", "arguments": {JSON}}}'
CALLS = [(call.name, json.loads(call.arguments)) for call in TURN.calls]
EXPECTED = {
    "reasoning": TURN.reasoning,
    "content": TURN.content,
    "tool_calls": [{"name": name, "arguments": arguments} for name, arguments in CALLS],
}
PYTHON = NAME + "(" + each(KEY + "={{ value | tojson if value is string else value }}", ", ") + ")"
GEMMA = "{{ '<q>' + value + '<q>' if value is string else value | tojson(separators=(',', ':')) }}"

LEARNABLE = {
    "an object": invent(f"<use>{OBJECT}</use>"),
    "other keys in a known wrapper": invent(f'<tool_call>\n{{"tool": "{NAME}", "input": {JSON}}}\n</tool_call>'),
    "the name last": invent(f'<use>{{"input": {JSON}, "tool": "{NAME}"}}</use>'),
    "the whole call as JSON": invent("<use>{{ call | tojson }}</use>"),
    "an array": invent(OBJECT, before="<uses>[", between=", ", after="]</uses>"),
    "a code fence": invent(f"```tool\n{OBJECT}\n```", before="\n", between="\n"),
    "plain words": invent(f"BEGIN_CALL\n{OBJECT}\nEND_CALL", before="\n", reasoning=("BEGIN_IDEA\n", "\nEND_IDEA\n")),
    "no brackets": invent(f"✿DO✿: {NAME}\n✿ARGS✿: {JSON}", before="\n", between="\n", reasoning=("◁a▷", "◁/a▷")),
    "a header": invent(f"<|use|>{NAME}<|with|>{JSON}<|used|>", before="<|uses|>", after="<|done|>"),
    "an id": invent(f'<use name="{NAME}" id="{{{{ call.id }}}}">{JSON}</use>'),
    "tags on lines": invent(f"<use>\n<do={NAME}>\n" + each(f"<with={KEY}>\n{RAW}\n</with>\n") + "</do>\n</use>"),
    "indented tags": invent(f'<do name="{NAME}">\n' + each(f'{{{{ "  " }}}}<arg key="{KEY}">{RAW}</arg>\n') + "</do>"),
    "keys and values": invent(f"<|use|>{NAME}" + each(f"<|k|>{KEY}<|v|>{RAW}<|e|>") + "<|used|>"),
    "Python": invent(f"print(api.{PYTHON})", before="\n```tool_code\n", between="\n", after="\n```"),
    "Gemma's literals": invent(f"<use>run:{NAME}{{{{ '{{' }}}}" + each(f"{KEY}:{GEMMA}", ",") + "}</use>"),
}
UNREADABLE = {
    "not a name and then arguments": invent(f"<use><args>{JSON}</args><name>{NAME}</name></use>"),
    "do not each have an opening and a closing marker": invent(f"<use>{NAME}\n" + each(f"{KEY}: {RAW}\n") + "</use>"),
    "values of every type, the calls were read as.*&lt;b&gt;": invent(
        f"<use>{NAME}" + each(f"<k>{KEY}</k><v>{{{{ value | e if value is string else value }}}}</v>") + "</use>"
    ),
}


@pytest.mark.parametrize("source", LEARNABLE.values(), ids=LEARNABLE)
def test_a_new_format_is_read_and_written_as_its_template_has_it(source):
    found, output = examine_template(source), output_of(source)
    assert found.source == "learned"
    assert_reply(collect(parse(found.format, output, TOOLS)), EXPECTED, "stop")
    assert write_turn(found.format, reasoning=TURN.reasoning, text=TURN.content, calls=CALLS) + "<|over|>" == output
    assert_usable(found.format)


@pytest.mark.parametrize(("cause", "source"), UNREADABLE.items(), ids=range(len(UNREADABLE)))
def test_what_cannot_be_read_back_is_refused_with_the_cause(cause, source):
    with pytest.raises(FormatError, match=f"It writes a call as '<use>.*known formats fits.*{cause}.*--format"):
        detect_format(source)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("source", [templates.QWEN_XML, vocabularies.HARMONY_TEMPLATE], ids=["tags", "messages"])
def test_renamed_markers_are_learned(source, style):
    original = detect_format(source)
    renaming = Renaming(markers_of(original), style)
    learned = detect_format(renaming.template(source))
    turn = {"reasoning": TURN.reasoning, "calls": CALLS[:1]}
    assert write_turn(learned, **turn) == renaming.text(write_turn(original, **turn))
    assert_usable(learned)


def test_new_reasoning_markers_leave_a_known_format_known():
    format = detect_format(templates.HERMES.replace("think>", "ponder>"))
    reply = collect(parse(format, "<ponder>\nHm.\n</ponder>\n\nYes."))
    assert (format.name, reply.reasoning, reply.content) == ("hermes", "Hm.", "Yes.")


def test_reasoning_markers_are_learned_from_what_a_template_cuts_out():
    format = detect_format(templates.CHATML.replace("message.content", "message.content.split('</idea>')[-1]"))
    reply = collect(parse(format, "<idea>Hm.</idea>Yes."))
    assert (format.thinks, reply.reasoning, reply.content) == (True, "Hm.", "Yes.")
