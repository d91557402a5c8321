"""The parser's interface: what is sent when, token ids, and misuse."""

import msgspec
import pytest

from descant import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    Finish,
    Parser,
    ReasoningDelta,
    ReasoningEnd,
    ReasoningStart,
    RequestError,
    TextDelta,
    TextEnd,
    TextStart,
    collect,
    get_format,
)
from descant.parse.decoding import decoding
from descant.parse.flow import Flows
from tests.parse.outputs import CALL, TOOLS
from tests.parse.turns import FAMILIES, calls_of, read
from tests.support.cases import Tokens, canonical, parse, tokens_for

HERMES = '<tool_call>\n{"name": "wx", "arguments": {"city": "Oslo", "days": 2}}\n</tool_call>'
each_shape = pytest.mark.parametrize(
    "family", [pytest.param(FAMILIES[name], id=name) for name in ("hermes", "mistral", "glm", "gemma4", "harmony")]
)


def test_the_events_of_a_turn():
    assert canonical(parse("hermes", [f"<think>\nHm.\n</think>\n\nLook.\n{HERMES}\nDone."], TOOLS)) == [
        *(ReasoningStart(), ReasoningDelta("Hm."), ReasoningEnd()),
        *(TextStart(), TextDelta("Look."), TextEnd()),
        *(CallStart(0, "", "wx"), ArgumentsDelta('{"city": "Oslo", "days": 2}'), CallEnd("ok")),
        *(TextStart(), TextDelta("Done."), TextEnd()),
        Finish("tool_calls"),
    ]


def test_the_limit_truncates_the_open_block():
    assert parse("hermes", ["<think>Hm"], finish="length")[-2:] == [ReasoningEnd("truncated"), Finish("length")]
    assert parse("hermes", ["Hi"], finish="length")[-2:] == [TextEnd("truncated"), Finish("length")]
    assert parse("hermes", [HERMES], finish="length")[-2:] == [CallEnd("ok"), Finish("length")]


def test_an_empty_turn_is_only_its_finish():
    assert parse("hermes", ["", "<|im_end|>"]) == [Finish("stop")]


def test_only_layout_whitespace_is_removed():
    reply = read("hermes", "<think>\n  a \n\n\n</think>\n\n  b \n")
    assert (reply.reasoning, reply.content) == ("  a \n", "  b \n")
    assert read("hermes", "\n b").content == "\n b"


def test_a_stop_marker_does_not_end_parsing():
    reply = read("hermes", f"A<|im_end|>B{HERMES}<|im_end|>{HERMES}")
    assert (reply.content, calls_of(reply)) == ("AB", [CALL, CALL])


def test_each_call_has_an_id_of_its_own():
    assert len({call.id for _ in range(2) for call in read("hermes", HERMES * 2).tool_calls}) == 4


def test_a_call_is_announced_when_its_name_is_whole():
    parser = Parser("hermes", TOOLS)
    assert parser.feed('<tool_call>\n{"name": "wx') == []
    assert canonical(parser.feed('"')) == [CallStart(0, "", "wx")]
    assert parser.feed(', "arguments": {"city": "O') == [ArgumentsDelta('{"city": "O')]
    (call,) = collect([CallStart(0, "id", "wx"), ArgumentsDelta("{")]).tool_calls
    assert (call.arguments, call.status) == ("{", "truncated")


def test_arguments_wait_for_their_name():
    parser = Parser("hermes", TOOLS)
    assert parser.feed('<tool_call>{"arguments": {"days": 2}, "name": "w') == []
    assert canonical(parser.feed('x"')) == [CallStart(0, "", "wx"), ArgumentsDelta('{"days": 2}')]


def test_only_a_possible_marker_is_held():
    parser = Parser("hermes", TOOLS)
    assert parser.feed("a <tool") == [TextStart(), TextDelta("a ")]
    assert parser.feed("box") == [TextDelta("<toolbox")]


def test_a_value_is_held_only_while_its_type_is_open():
    parser = Parser("qwen3_xml", TOOLS)
    parser.feed("<tool_call>\n<function=wx>\n<parameter=extra>\n")
    assert parser.feed("12") == []
    assert parser.feed(" ships") == [ArgumentsDelta('"12 ships')]


def test_no_delta_splits_an_escape():
    parser = Parser("hermes", TOOLS)
    parser.feed('<tool_call>{"name": "wx", "arguments": {"city": "a')
    deltas = [event.text for char in "\\n\\ud83e\\udd9c" for event in parser.feed(char)]
    assert deltas == ["\\n", "\\ud83e\\udd9c"]


@pytest.mark.parametrize(
    ("arguments", "repair"),
    [
        ('{"city": "a\nb"}}', "control_character"),
        ('{"city": "\\d"}}', "escape"),
        ('{"extra": None}}', "literal"),
        ('{"days": 2,}}', "comma"),
        ('{"tags": ["a"', "missing_closer"),
        ('"{}"}', "encoded_arguments"),
    ],
)
def test_each_repair_is_named(arguments, repair):
    (call,) = read("hermes", f'<tool_call>{{"name": "wx", "arguments": {arguments}</tool_call>').tool_calls
    assert (call.status, call.repairs) == ("repaired", (repair,))


@pytest.mark.parametrize(
    "arguments", ['{"city": "a" "b"}', '{"days": }', '{"days": 0x1}', '{"days": NaN}', "[1]", "7", '"words"', "words"]
)
def test_what_has_no_one_meaning_is_invalid(arguments):
    reply = read("hermes", f'<tool_call>{{"name": "wx", "arguments": {arguments}}}</tool_call>{HERMES}')
    assert calls_of(reply) == [("wx", "invalid"), CALL]


def test_members_beside_the_name_are_not_lost():
    assert calls_of(read("hermes", '<tool_call>{"name": "wx", "city": "Oslo", "days": 2}</tool_call>')) == [CALL]
    reply = read("hermes", '<tool_call>{"name": "ping", "arguments": {}, "why": "to see"}</tool_call>')
    assert (calls_of(reply), reply.content) == ([("ping", {})], '"why": "to see"')


def test_python_strings_are_read_as_python_reads_them():
    for literal in ("'a\\x41\\N{BULLET}\\101\\\nb'", '"""a"b\nc"""', "r'\\d\\''", "'\\U0001f99c\\d'"):
        expected = {"'a": "aA•Ab", '""': 'a"b\nc', "r'": "\\d\\'", "'\\": "🦜\\d"}[literal[:2]]
        assert calls_of(read("pythonic", f"[wx(city={literal})]")) == [("wx", {"city": expected})]


def test_a_turn_can_start_in_the_middle_of_text():
    assert read("hermes", "<think> is a tag", start="text").content == "<think> is a tag"
    assert read("harmony", "noon.<|return|>", start="text").content == "noon."


@each_shape
def test_a_marker_spelled_in_ordinary_tokens_is_text(family):
    tokens, spelled = tokens_for(family.format), family.turn(("ping", {}), reasoning="r") + family.format.stop[0]
    before, after = map(tokens.encode, family.turn(text="A§B").split("§"))
    reply = read(family.format, before + tokens.spell(spelled) + after, tools=None, tokens=tokens.table)
    assert (reply.reasoning, reply.content, reply.tool_calls) == ("", f"A{spelled}B", [])


@each_shape
def test_a_whole_turn_spelled_inside_a_value_is_data(family):
    tokens, value = tokens_for(family.format), family.turn(CALL, CALL, reasoning="r")
    before, written, after = family.turn(("wx", {"city": f"§{value}§"})).split("§")
    ids = tokens.encode(before) + tokens.spell(written) + tokens.encode(after)
    assert calls_of(read(family.format, ids, tokens=tokens.table)) == [("wx", {"city": value})]


def read_ids(*ids):
    return read("hermes", list(ids), tokens=tokens_for("hermes").table)


def test_a_character_may_span_tokens():
    parser = Parser("hermes", tokens=tokens_for("hermes").table)
    parser.feed_tokens(b"a")
    for _ in range(2):  # the second time, from what the first has left in memory
        assert [parser.feed_tokens([byte]) for byte in "🦜b".encode()] == [
            [],
            [],
            [],
            [TextDelta("🦜")],
            [TextDelta("b")],
        ]


def test_what_is_no_character_is_replaced():
    stop = tokens_for("hermes").table.controls["<|im_end|>"]
    assert read_ids(*b"ab\xf0\x9fb\xff", 10**9, -1, 0xF0, stop, 0x9F, *b"b\xf0").content == "ab�b�����b�"
    assert read("hermes", "a\ud800b\udfff").content == "a�b�"


@pytest.mark.parametrize("with_vocabulary", [False, True])
def test_text_may_be_cut_between_the_halves_of_a_pair(with_vocabulary):
    tokens = tokens_for("hermes").table if with_vocabulary else None
    halves = "a\ud83e\udd9c <tool\ud83e\ud83e\udd9c\udd9c <thi\ud83e"
    assert read("hermes", halves, tokens=tokens).content == "a🦜 <tool�🦜� <thi�"
    call = HERMES.replace("Oslo", "\ud83e\udd9c")
    assert calls_of(read("hermes", call, tokens=tokens)) == [("wx", {"city": "🦜", "days": 2})]


def test_an_id_does_not_overtake_half_a_pair():
    pieces = [list(b"aaa"), "\ud83e", list(b"a"), "\udd9c"]
    assert collect(parse("hermes", pieces, tokens=tokens_for("hermes").table)).content == "aaa�a�"


def test_text_and_ids_can_be_mixed():
    tokens = tokens_for("hermes")
    reply = collect(
        parse("hermes", ["<thi", "nk>a <", list(b"a"), "</think>", tokens.encode(HERMES)], tokens=tokens.table)
    )
    assert (reply.reasoning, calls_of(reply)) == ("a <a", [CALL])


def test_a_batch_gives_one_delta():
    parser = Parser("hermes", tokens=tokens_for("hermes").table)
    assert parser.feed_tokens(list(b"a <b>\n c")) == [TextStart(), TextDelta("a <b>\n c")]
    assert parser.feed_tokens([]) == []


def test_reasoning_tokens_are_counted():
    tokens = tokens_for("hermes")
    parser = Parser("hermes", tokens=tokens.table)
    parser.feed_tokens(tokens.encode("<think>abc"))
    assert (parser.in_reasoning, parser.reasoning_tokens) == (True, 3)
    parser.feed_tokens(tokens.encode("</think>answer"))
    assert (parser.in_reasoning, parser.reasoning_tokens) == (False, 4)


def test_forgetting_passages_changes_nothing():
    format = get_format("hermes")
    tokens = Tokens(format)
    known = decoding(tokens.table, format)
    known.flows = Flows(known.marks, capacity=5)
    text = "a <tool_cal \n\n b {c} `d` " * 3
    assert read(format, tokens.encode(text + HERMES), tokens=tokens.table).content == text


def test_misuse_is_refused_clearly():
    parser = Parser("hermes")
    with pytest.raises(RuntimeError, match="vocabulary"):
        parser.feed_tokens([1])
    with pytest.raises(ValueError, match="'stop' or 'length'"):
        parser.finish("eos")
    parser.feed("a")
    parser.finish()
    for again in (lambda: parser.feed("a"), parser.finish):
        with pytest.raises(RuntimeError, match="finished"):
            again()
    with pytest.raises(RequestError, match="name"):
        Parser("hermes", [{"type": "function", "function": {}}])


@pytest.mark.parametrize(
    ("format", "output"),
    [
        ("hermes", '<tool_call>\n{"name": "f", "arguments": {"a": [%s]}}\n</tool_call>'),
        ("pythonic", "[f(a=[%s])]"),
        ("qwen3_xml", "<tool_call>\n<function=f>\n<parameter=a>\n[%s]\n</parameter>\n</function>\n</tool_call>"),
    ],
)
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r"x\ud83d", "x\ufffd"),
        (r"\uDE00x", "\ufffdx"),
        (r"\ud83d\u0041", "\ufffdA"),
        (r"\ud83d\ud83d\ude00\ude00", "\ufffd😀\ufffd"),
        (r"\ud83d\ude00 \\ud83d", "😀 \\ud83d"),
    ],
)
@pytest.mark.parametrize("cut", [True, False])
def test_an_escape_for_half_a_character_never_reaches_a_client(format, output, written, meant, cut):
    parser = Parser(format, [{"name": "f", "parameters": {"properties": {"a": {"type": "array"}}}}])
    text = output % f'"{written}"'
    pieces = list(text) if cut else [text]
    events = [event for piece in pieces for event in parser.feed(piece)]
    [call] = collect(events + parser.finish()).tool_calls
    assert msgspec.json.decode(call.arguments) == {"a": [meant]}
    assert call.status == ("repaired" if "\ufffd" in meant else "ok")
