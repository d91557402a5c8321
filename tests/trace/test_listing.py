"""`descant traces`, on a folder that a real server wrote."""

import json
import shutil
import subprocess
import sys

import pytest

from descant.trace.listing.conversations import Conversations
from descant.trace.listing.extension import extension
from descant.trace.page import folder as folder_page
from descant.trace.reading import read_trace
from descant.trace.replay_file import replay_file
from tests.support import templates
from tests.support.command import descant
from tests.support.pictures import from_user, picture, with_history
from tests.support.server import APIS, WEATHER, request_for
from tests.support.small_models import small_model
from tests.support.turns import hermes_call
from tests.trace.recording import CALL, SAMPLE, SEEING, studio_of

SECOND_TRY = SAMPLE.with_name("second-try.trace.json")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with studio_of(small_model(templates.HERMES), tmp_path_factory.mktemp("listed")) as studio:
        studio.play(CALL).record("chat", request_for("chat"))
        studio.play(hermes_call(name="nap\\u001b[2J\\nx")).record("responses", request_for("responses", model="lora"))
        strict = request_for("messages", tools=[WEATHER | {"strict": True}], stream=True)
        studio.play(hermes_call("{}")).record("messages", strict)
        studio.record("chat", b"{")
    return studio.folder


def listed(folder, *options):
    done = descant("traces", folder, "--json", *options)
    assert (done.status, done.err) == (0, "")
    return [json.loads(line) for line in done.out.splitlines()]


def test_each_trace_with_its_faults_and_then_a_summary(folder):
    done = descant("traces", folder)
    table, summary = done.out.split("\n\n", 1)
    rows = [line.split()[3:] for line in table.splitlines() if line[0].isdigit()]
    assert rows == [
        ["small", "chat", "200", "get_weather"],
        ["small", "responses", "200", "nap\\x1b[2J\\nx"],
        ["small", "messages", "502", "get_weather"],
        ["small", "chat", "400"],
    ]
    assert "    schema in get_weather: the model's call to the strict tool" in table
    assert "\x1b" not in done.out
    total, by_kind, by_tool = (" ".join(part.split()) for part in summary.split("\n\n"))
    assert (total, by_kind) == ("4 traces, 3 with faults", "Faults by kind 2 error 1 undeclared 1 schema")
    assert by_tool == "Faults by tool 1 nap\\x1b[2J\\nx 1 get_weather"


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (["--faults"], [1, 2, 3]),
        (["--kind", "undeclared,schema"], [1, 2]),
        (["--tool", "get_*"], [0, 2]),
        (["--tool", "get_weather", "--faults"], [2]),
        (["--model", "lora"], [1]),
        (["--model", "small", "--since", "2h"], [0, 1, 2, 3]),
        (["--until", "2h"], []),
    ],
)
def test_filters(folder, options, kept):
    everything = listed(folder)
    assert listed(folder, *options) == [everything[number] for number in kept]


def test_a_time_from_the_listing_divides_it(folder):
    everything = listed(folder)
    time = everything[2]["time"]
    assert listed(folder, "--until", time) == everything[:2]
    assert listed(folder, "--since", time.removesuffix("Z")) == everything[2:]


def test_older_traces_are_judged_and_damaged_ones_named(tmp_path):
    """Never record the two samples again: they stand for the files that users have kept."""
    for sample in (SAMPLE, SECOND_TRY):
        shutil.copy(sample, tmp_path)
    damaged = {"cut": SAMPLE.read_text()[:900], "empty": "", "later": '{"descant_trace": 2}'}
    damaged["timeless"] = json.dumps(json.loads(SAMPLE.read_text()) | {"time": "noon"})
    for name, text in damaged.items():
        (tmp_path / f"{name}.trace.json").write_text(text)
    (tmp_path / "notes.txt").write_text("no trace")
    done = descant("traces", tmp_path, "--html", tmp_path / "page.html")
    assert done.status == 0
    assert "cut in get_weather: the call was cut at the request's limit of 109 tokens" in done.out
    assert "schema in get_weather, tried again: " in done.out
    assert "2 traces, 2 with faults" in done.out
    skipped = [line.removeprefix(f"descant: skipped {tmp_path}/").split(".")[0] for line in done.err.splitlines()]
    assert skipped == list(damaged)
    assert replay_file(SECOND_TRY).differences == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([SAMPLE], "is a file; name its folder"),
        ([SAMPLE.with_name("absent")], "cannot list"),
        ([SAMPLE.parent, "--since", "yesterday"], "--since: expected an age"),
        ([SAMPLE.parent, "--kind", "bad"], "--kind: expected one of error, invalid"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    done = descant("traces", *arguments)
    assert (done.status, done.out) == (1, "")
    assert message in done.err


def test_the_page_never_replaces_a_trace(folder):
    trace = next(folder.glob("*.trace.json"))
    assert "the name of a trace" in descant("traces", folder, "--html", trace).err
    assert read_trace(trace)


def test_a_full_page_says_what_it_cannot_open(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(folder_page, "MOST_BYTES", 1)
    done = descant("traces", folder, "--html", tmp_path / "page.html")
    assert "lists 4 traces, but has no room to open 3" in done.err
    assert '<script id="trace-3"' in (tmp_path / "page.html").read_text()
    assert (tmp_path / "page.html").stat().st_mode & 0o077 == 0


def test_a_listing_loads_neither_the_apis_nor_the_grammars(folder):
    command = [sys.executable, "-X", "importtime", "-m", "descant", "traces", folder]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "descant.trace.listing" in imported
    assert [name for name in ("descant.api", "descant.grammar", "descant.server") if name in imported] == []


def follow(*paths):
    """The link of the last trace, and how its prompt extends the turn that the link leads to."""
    conversations = Conversations()
    links = [conversations.add(str(path), read_trace(path)) for path in paths]
    link = links[-1]
    if link is None:
        return None, None
    [earlier] = [read_trace(path).generation for path in paths if str(path) == link.file]
    return link, extension(earlier, link.choice, read_trace(paths[-1]).generation)


def said(*texts, system="Be brief."):
    turns = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]
    return with_history("chat", [{"role": "system", "content": system}, *turns])


@pytest.mark.parametrize("api", APIS)
def test_a_turn_is_found_by_the_id_of_its_call(studio, api):
    answer, first = studio.play(CALL).record(api, request_for(api))
    _, twin = studio.record(api, request_for(api))
    body = request_for(api)
    if api == "responses":
        result = {"type": "function_call_output", "call_id": answer.json["output"][0]["call_id"], "output": "Rain"}
        body |= {"previous_response_id": answer.json["id"], "input": [result]}
    elif api == "chat":
        message = answer.json["choices"][0]["message"]
        body["messages"] += [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "R"}]
    else:
        result = {"type": "tool_result", "tool_use_id": answer.json["content"][0]["id"], "content": "Rain"}
        body["messages"] += [{"role": "assistant", "content": answer.json["content"]}]
        body["messages"] += [{"role": "user", "content": [result]}]
    link, extended = follow(first, twin, studio.play("Rain.").record(api, body)[1])
    assert (link.file, extended.departs) == (str(first), None)
    earlier = read_trace(first).generation
    assert extended.shared == len(earlier.prompt_ids) + earlier.choices[0].reply.output_tokens - 1


def test_where_a_prompt_stops_extending_the_one_before(studio):
    _, first = studio.play("<think>\nHm.\n</think>\n\nOne.").record("chat", said("A?"))
    _, second = studio.play("Two.").record("chat", said("A?", "One.", "B?"))
    _, changed = studio.record("chat", said("A?", "One.", "B?", "Two.", "C?", system="Be bold."))
    _, stranger = studio.record("chat", said("Z?", "One.", "B?"))

    _, reasoning_dropped = follow(first, second)
    assert (reasoning_dropped.departs, reasoning_dropped.now[:4]) == ("reply", "One.")
    assert reasoning_dropped.was.startswith("<think>\nHm.")
    link, new_system = follow(first, second, changed)
    assert (link.file, link.missing, new_system.departs) == (str(second), 0, "prompt")
    assert (new_system.before[-4:], new_system.was[:4], new_system.now[:3]) == ("Be b", "rief", "old")
    assert follow(first, changed)[0] == (str(first), 0, 1)
    assert follow(first, stranger)[0] is None


def test_another_image_under_the_same_placeholder_ends_the_extension(tmp_path):
    with studio_of(small_model(SEEING, format="hermes"), tmp_path) as studio:
        _, first = studio.play("Red.").record("chat", from_user("chat", "Look:", picture("red")))
        body = from_user("chat", "Look:", picture("blue"))
        body["messages"] += [{"role": "assistant", "content": "Red."}, {"role": "user", "content": "Sure?"}]
        _, changed = follow(first, studio.record("chat", body)[1])
    assert (changed.image, changed.before[-5:]) == (True, "Look:")
