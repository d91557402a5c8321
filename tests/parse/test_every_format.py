"""Each kind of fault that users report, in every spelling of every format to which it can apply."""

import re

from descant import Parser, collect
from descant.core.conversation import Tool
from descant.formats.patterns import fill
from descant.formats.writer import stop_marker
from tests.parse.invariants import assert_arguments_fit_status
from tests.parse.outputs import CALL, TOOLS
from tests.parse.turns import calls_of, each_family
from tests.support.cases import parse
from tests.support.sampling import some

PING = ("ping", {})
OTHER = ("wx", {"days": 1, "city": "Wick"})
MARKER = re.compile(r"(?:\]<\]\w+\[>\[)?<[^<>]*>|\[/?[A-Z_]+\]")


def without_last(output, part):
    before, found, after = output.rpartition(part)
    assert found
    return before + after


@each_family()
def test_parallel_calls_are_neither_merged_nor_dropped(family):
    calls = [PING, CALL, CALL, PING, PING, OTHER]
    family.expect(family.turn(*calls), calls, statuses=["ok"])


@each_family()
def test_names_are_read_to_their_delimiter(family):
    names = ["a", "harbour-office.book", "mcp__x__y", "dumpjson", "tools.wx", "ns:op/v2", "天気", "3d", "all_of"]
    for name in names:
        call = (name, {"city": "Oslo"})
        family.expect(family.turn(call), [call], tools=[Tool(name), Tool("dump")], statuses=["ok"])


@each_family()
def test_a_name_is_mended_only_into_a_declared_one(family):
    for glued in ("wxjson", "functions.wx"):
        family.expect(family.turn((glued, CALL[1])), [CALL])


@each_family(lambda family: family.is_marked)
def test_a_wrapped_call_needs_no_declaration(family):
    for tools in (TOOLS, None):
        call = ("tidejson", {"city": "Oslo"})
        family.expect(family.turn(call), [call], tools=tools, statuses=["ok"])


@each_family(lambda family: not family.is_marked and not family.has_messages)
def test_an_unmarked_call_needs_a_declared_name(family):
    output = family.turn(("tide", {"city": "Oslo"}))
    family.expect(output, text=output)
    family.expect(family.turn(CALL), text=family.turn(CALL), tools=None)


@each_family()
def test_values_keep_every_character(family):
    values = [
        "",
        " ",
        "\n",
        "\n\n  a\n\n",
        "\tb \r\n",
        '"q"',
        "'",
        "C:\\new\\",
        "\\n",
        "&amp;&lt;",
        "a <",
        "<3",
        "\0\x7f",
    ]
    values += ["}} ]) {", ", days=1)", '", "days": 1}', "```\nx\n```", "é東🧜🏽‍♀️\u2028", "00731", "true", "null", "[1]"]
    for value in values:
        call = ("wx", {"city": value, "days": 2})
        family.expect(family.turn(call), [call], statuses=["ok"])


@each_family()
def test_markers_inside_a_value_are_data(family):
    markers = {*MARKER.findall(family.turn(("wx", {"city": ""}), reasoning="r", text="t")), *family.format.stop}
    for marker in sorted(markers):
        call = ("wx", {"city": f"Strip {marker} first,\n{marker} too.", "days": 2})
        family.expect(family.turn(call), [call], statuses=["ok"])


@each_family(lambda family: family.is_raw and family.call_closer and MARKER.search(family.wrapper_closer))
def test_closers_quoted_together_inside_a_line_are_data(family):
    closers = fill(family.value_closer, key="city").strip() + family.call_closer
    call = ("wx", {"city": f'END = "{closers}"  # ok', "days": 2})
    family.expect(family.turn(call), [call], statuses=["ok"])


@each_family(lambda family: family.spelling.syntax in ("json", "python") and not family.format.header)
def test_a_whole_call_inside_a_quoted_string_is_data(family):
    call = ("wx", {"city": family.turn(OTHER, PING, reasoning="r")})
    family.expect(family.turn(call), [call], statuses=["ok"])


@each_family()
def test_numbers_keep_their_digits(family):
    tools = [Tool("wx", parameters={"properties": {"days": {"type": "number"}}})]
    for digits in ("1.50", "-0", "12345678901234567890123", "1E+400", "0.1000000000000000055"):
        output = family.turn(("wx", {"days": 777})).replace("777", digits)
        (call,) = collect(parse(family.format, output, tools)).tool_calls
        assert call.arguments.replace(" ", "") == f'{{"days":{digits}}}'


@each_family()
def test_no_cut_is_completed(family):
    calls = [("wx", {"city": 'O"s\\lo', "tags": ["a"], "days": 25}), PING]
    output = family.turn(*calls) + stop_marker(family.format, after_calls=True)
    for end in some(range(len(output) + 1), len(output), 2):
        reply = collect(parse(family.format, [output[:end]], TOOLS, "length"))
        assert_arguments_fit_status(reply, "length")
        assert reply.finish_reason == "length"
        found = calls_of(reply)
        whole = calls[: len(found)]
        assert found in (whole, [*whole[:-1], *((name, "truncated") for name, _ in whole[-1:])]), output[:end]
        assert not any(call.repairs for call in reply.tool_calls), output[:end]
    assert found == calls


@each_family()
def test_a_cut_inside_closers_leaks_none(family):
    output = family.turn(CALL)
    for end in range(output.index("Oslo"), len(output)):
        assert collect(parse(family.format, [output[:end]], TOOLS, "length")).content == "", output[:end]


@each_family()
def test_a_long_string_streams_as_it_is_written(family):
    lines = [f'  <li id="{number}">a < b</li> \\ {{}} ]\n' for number in range(12)]
    for key, tools in (("city", TOOLS), ("extra", TOOLS), ("undeclared", TOOLS)):
        output = family.turn(("wx", {key: "".join(f"{line}#" for line in lines)}))
        parser, events = Parser(family.format, tools), []
        for number, piece in enumerate(output.split("#")[:-1]):
            events += parser.feed(piece) + parser.feed("#")
            assert collect(events).tool_calls[0].arguments.count("#") == number + 1


@each_family()
def test_a_normal_stop_stands_in_for_any_closers(family):
    output = family.turn(CALL)
    start = output.rindex("2") + 1
    if family.is_raw or family.spelling.quotes_all:
        start = output.index(closer := fill(family.value_closer, key="days").strip() or "<escape>", start) + len(closer)
    tail = re.compile(rf"{MARKER.pattern}|```|[\]}})]") if family.format.name != "kimi_k3" else re.compile(r"<\|sep\|>")
    for end in [start, *(found.end() for found in tail.finditer(output, start))]:
        for stop in ("", stop_marker(family.format, after_calls=True)):
            family.expect(output[:end] + stop, [CALL])


@each_family(lambda family: not (family.is_raw and family.format.header))  # there the stop marker closes the call
def test_an_open_string_is_never_closed(family):
    output = family.turn(CALL).rpartition("slo")[0]
    for stop in ("", stop_marker(family.format, after_calls=True)):
        family.expect(output + stop, [("wx", "invalid")])


@each_family(lambda family: family.call_closer.strip() or family.wrapper_closer.strip())
def test_a_missing_closer_between_calls_loses_neither(family):
    output = family.turn(CALL, OTHER)
    closers = [family.call_closer, family.wrapper_closer if family.spelling.wraps_each else ""]
    for closer in filter(str.strip, closers):
        before, _, after = output.partition("Oslo")
        family.expect(before + "Oslo" + after.replace(closer.strip(), "", 1), [CALL, OTHER])


@each_family()
def test_repeated_closers_are_markup(family):
    output = family.turn(CALL)
    for closer in (fill(family.value_closer, key="days"), family.call_closer, family.wrapper_closer):
        if closer.strip() and not closer.endswith("`"):
            before, _, after = output.rpartition(closer)
            family.expect(before + closer * 2 + after, [CALL])


@each_family(lambda family: not family.is_raw)
def test_stray_brackets_after_whole_arguments_are_markup(family):
    end = ")" if family.spelling.syntax == "python" else "}"
    before, _, after = family.turn(CALL).rpartition(end)
    for stray in ("}", "]", "}}", end):
        family.expect(before + end + stray + after, [CALL])


@each_family(lambda family: MARKER.search(family.wrapper_opener) and not family.has_messages)
def test_a_doubled_wrapper_is_markup(family):
    opener = family.wrapper_opener.rstrip().removesuffix("[")
    family.expect(family.turn(CALL).replace(opener, opener * 2, 1), [CALL])


@each_family(lambda family: MARKER.fullmatch(family.wrapper_opener.strip()) and family.wrapper_closer.strip())
def test_an_opener_in_place_of_the_last_closer_is_markup(family):
    family.expect(without_last(family.calls(CALL), family.wrapper_closer) + family.wrapper_opener, [CALL])


def stands_alone(family):
    """Whether a call can be recognised without its wrapper."""
    spelling = family.spelling
    has_shape = spelling.members or family.wrapper_opener.endswith("[") or len(spelling.call.split("{name}")[0]) > 1
    return has_shape and MARKER.search(family.wrapper_opener) and not family.has_messages


@each_family(stands_alone)
def test_without_its_wrapper_a_call_needs_a_declared_name(family):
    opener = family.wrapper_opener.rstrip().removesuffix("[").rstrip()
    family.expect("Look.\n" + family.calls(CALL).replace(opener, "", 1), [CALL], text="Look.")
    if "<ifm|tool_call>" not in opener:
        undeclared = "Look.\n" + family.calls(("tide", CALL[1])).replace(opener, "", 1)
        family.expect(undeclared, text=undeclared)


@each_family()
def test_space_around_markers_is_layout(family):
    for space in (" ", "\n", "\r\n  "):
        output = re.sub(r"(<[^<>]*>|\[[A-Z_]+\])(?=[<{\[w]|fun)", rf"\1{space}", family.turn(("wx", {})))
        family.expect(output, [("wx", {})], statuses=["ok"])


@each_family(lambda family: family.spelling.separator or family.spelling.syntax != "python")
def test_later_calls_survive_a_bad_one(family):
    output = family.turn(CALL, OTHER)
    if family.is_raw:
        damaged = [output.replace(fill(family.spelling.argument, key="city").partition("{")[0], "oops", 1)]
        damaged.append(output.replace("2" + fill(family.value_closer, key="days"), "2", 1))
    else:
        damaged = [output.replace("days", "da ys: ?", 1), re.sub(r"(days\W+(escape>)?2(<escape>)?)", r"\1 no", output)]
        if family.spelling.syntax != "python":
            damaged.append(output.replace("Oslo" + (family.spelling.quote or '"'), "Oslo", 1))
    for text in damaged:
        reply = collect(parse(family.format, text, TOOLS))
        assert_arguments_fit_status(reply, "stop")
        assert calls_of(reply)[-1:] == [OTHER], text


@each_family(lambda family: family.spelling.syntax == "json")
def test_json_is_repaired_where_it_has_one_meaning(family):
    output = family.turn(("wx", {"@": 0}))
    for written, meant in [
        ('{"city": "a\nb\t"}', {"city": "a\nb\t"}),
        ('{"city": "\\d \\\'"}', {"city": "\\d '"}),
        ("{'city': 'a \"b\"', 'extra': [True, None]}", {"city": 'a "b"', "extra": [True, None]}),
        ('{"tags": ["a",], "days": 2,}', {"tags": ["a"], "days": 2}),
        ("{days: 2}", {"days": 2}),
    ]:
        family.expect(output.replace('{"@": 0}', written), [("wx", meant)], statuses=["repaired"])


@each_family(
    lambda family: family.spelling.syntax == "json" and "{name}{arguments}" not in "".join(family.spelling.call.split())
)
def test_arguments_may_be_encoded_or_null(family):
    output = family.turn(("ping", {"@": 0}), CALL)
    for written, meant in [("null", {}), ('""', {}), ("{ }", {}), ('"{\\"days\\": 2}"', {"days": 2})]:
        family.expect(output.replace('{"@": 0}', written), [("ping", meant), CALL])


@each_family(
    lambda family: family.spelling.syntax == "json" and family.format.name not in ("apertus", "functionary_v32")
)
def test_absent_arguments_are_an_empty_object(family):
    for others in ([], [CALL]):
        output = re.sub(r', ?"\w+": ?\{"@": 0\}|\{"@": 0\}', "", family.turn(("ping", {"@": 0}), *others))
        family.expect(output, [PING, *others])


@each_family(lambda family: family.spelling.syntax == "tags" and not family.spelling.escape)
def test_a_value_without_its_closer_ends_at_the_next_structure(family):
    output, closer = family.turn(CALL) + stop_marker(family.format, after_calls=True), family.value_closer
    family.expect(output.replace(closer, "\n", 1), [CALL], statuses=["repaired"])
    before, _, after = output.rpartition(closer)
    family.expect(f"{before}\n{after}", [CALL], statuses=["repaired"])


@each_family(lambda family: family.spelling.syntax == "tags" and not family.spelling.escape)
def test_a_line_that_opens_a_seen_or_undeclared_parameter_is_data(family):
    for key in ("city", "nope"):
        opener = fill(family.spelling.argument.partition("{value}")[0], key=key, type="string")
        call = ("wx", {"city": f"a\n{opener}b", "days": 2})
        family.expect(family.turn(call), [call], statuses=["ok"])


@each_family()
def test_reasoning_text_and_calls_stay_apart(family):
    output = family.turn(CALL, reasoning="Think.\n\nMore", text="Look.") + stop_marker(family.format, after_calls=True)
    family.expect(output, [CALL], reasoning="Think.\n\nMore", text="Look.", statuses=["ok"])
    opened = output.partition(family.reasoning_opener)[2]
    family.expect(opened, [CALL], reasoning="Think.\n\nMore", text="Look.", starts_in_reasoning=True)


@each_family()
def test_cut_reasoning_stays_reasoning(family):
    output = family.turn(reasoning="One, two", text="Three").partition(" two")[0]
    family.expect(output, reasoning="One,", finish="length")


@each_family(lambda family: not family.has_messages)
def test_reasoning_opens_only_at_the_start(family):
    text = f"Write {family.reasoning_opener}this{family.reasoning_closer} so."
    family.expect(text, text=text)


@each_family(lambda family: not family.has_messages)
def test_a_repeated_reasoning_marker_is_markup(family):
    opener, closer = family.reasoning_opener, family.reasoning_closer
    family.expect(f"{opener}{opener}Hm.{closer}{closer}Yes.", reasoning="Hm.", text="Yes.")
    family.expect(f"{opener}Hm.{closer}Yes.", reasoning="Hm.", text="Yes.", starts_in_reasoning=True)
    family.expect(f"{closer}Yes.", text="Yes.")


@each_family(lambda family: not family.has_messages)
def test_a_call_that_ends_the_turn_in_reasoning_is_a_call(family):
    thought = f"{family.reasoning_opener}Hm.\n{family.calls(CALL, PING)}"
    for ending in ("", "\n", family.reasoning_closer, stop_marker(family.format, after_calls=True)):
        family.expect(
            thought + ending + family.format.closing * (ending == family.reasoning_closer),
            [CALL, PING],
            reasoning="Hm.",
        )


@each_family(lambda family: not family.has_messages)
def test_any_other_call_in_reasoning_is_a_draft(family):
    opener, closer, draft = family.reasoning_opener, family.reasoning_closer, f"Hm.\n{family.calls(OTHER)}"
    family.expect(opener + draft, reasoning=draft, finish="length")
    family.expect(f"{opener}{draft} No.", reasoning=f"{draft} No.")
    family.expect(f"{opener}{draft}{closer}Yes.", reasoning=draft, text="Yes.")
    family.expect(f"{opener}{draft}{closer}{family.calls(CALL)}", [CALL], reasoning=draft)
    family.expect(f"{opener}{draft} No:\n{family.calls(CALL)}", [CALL], reasoning=f"{draft} No:")


@each_family(lambda family: not family.has_messages)
def test_an_unfinished_draft_does_not_swallow_the_answer(family):
    opener, closer = family.reasoning_opener, family.reasoning_closer
    draft = family.calls(OTHER).partition("ick")[0]
    family.expect(f"{opener}{draft}{closer}Yes.", reasoning=draft, text="Yes.")
    family.expect(f"{opener}{draft}{closer}{family.calls(CALL)}", [CALL], reasoning=draft)


@each_family(lambda family: not family.has_messages)
def test_markers_named_in_prose_are_text(family):
    named = (
        "Use " + " and then ".join(MARKER.findall(family.calls(("NAME", {"KEY": "..."}))) or ["[", "{"]) + ", no more."
    )
    family.expect(named, text=named)
    thought = family.reasoning_opener + named + family.reasoning_closer
    family.expect(thought + family.calls(CALL), [CALL], reasoning=named)


@each_family(lambda family: not family.has_messages)
def test_answers_that_resemble_calls_are_text(family):
    for answer in (
        '{"name": "Debate", "arguments": {"for": 3}}',
        '[{"name": "wx"}, 2]',
        "[len(x), wx] {a} [1]",
        "wx(2)",
    ):
        family.expect(answer, text=answer)


@each_family(lambda family: not family.has_messages)
def test_a_call_in_a_fence_is_text_if_the_fence_closes(family):
    for fence, info in (("````", ""), ("~~~", "xml"), ("```", "text")):
        if fence not in family.calls(CALL):
            example = f"Like so:\n\n{fence}{info}\n{family.calls(OTHER)}\n{fence}\n\nShall I?"
            family.expect(example, text=example)
            family.expect(f"{example}\n{family.calls(CALL)}", [CALL], text=example)
            family.expect(f"So:\n{fence}{info}\n{family.calls(CALL)}", [CALL], text=f"So:\n{fence}{info}")


@each_family(lambda family: not family.has_messages)
def test_text_after_a_call_is_kept(family):
    family.expect(
        f"One.\n{family.calls(CALL)}\nTwo.\n{family.calls(PING)} Three.", [CALL, PING], text="One.\nTwo.\n Three."
    )
