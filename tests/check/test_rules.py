import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from descant.check import read_reply, read_stream
from tests.check.mutations import CUT, FAILED, FAULTS, TOLERATED
from tests.check.server import Raw, rules, run_probe
from tests.check.streams import APIS, REPLIES, SAMPLE, events_of, frame

every_api = pytest.mark.parametrize("api", APIS)


def content(reading):
    return reading.reasoning, reading.text, [(call.name, call.value) for call in reading.calls]


SAMPLE_CONTENT = (SAMPLE.reasoning, SAMPLE.text, [(name, json.loads(arguments)) for name, arguments in SAMPLE.calls])


@every_api
def test_a_correct_reply_reads_the_same_streamed_or_not(api):
    streamed = read_stream(api, frame(events_of(api, SAMPLE)))
    whole = read_reply(api, json.dumps(REPLIES[api](SAMPLE)).encode())
    for reading in (streamed, whole):
        assert reading.faults + reading.warnings == []
        assert content(reading) == SAMPLE_CONTENT
        assert (reading.finish, reading.output_tokens) == ("tool_calls", SAMPLE.tokens)
    assert streamed.history == whole.history


@every_api
def test_a_reported_limit_or_failure_breaks_no_rule(api):
    cut, failed = (read_stream(api, frame(events_of(api, turn))) for turn in (CUT, FAILED))
    assert cut.faults + cut.warnings + failed.faults + failed.warnings == []
    assert (cut.finish, cut.calls[0].arguments) == ("length", '{"city": "Os')
    assert failed.finish == "error"
    assert FAILED.error in failed.error


@every_api
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"\n", b"\r\n"),
        (b"\n", b"\r"),
        (b"data: ", b"data:"),
        (b"data: {", b"data: {\ndata: "),
        (b"\n\n", b"\n\nevent: ping\ndata: {}\n\nretry: 5\n\n"),
    ],
)
def test_every_legal_framing_is_read(api, old, new):
    reading = read_stream(api, frame(events_of(api, SAMPLE)).replace(old, new))
    assert (reading.faults, content(reading)) == ([], SAMPLE_CONTENT)


@pytest.mark.parametrize("mutation", FAULTS, ids=str)
def test_a_broken_server_is_caught_by_just_the_rules_it_breaks(mutation):
    assert rules(read_stream(mutation.api, mutation.body()).faults) == set(mutation.rules.split())
    result = run_probe(mutation.api, "parallel", lambda asked: Raw(mutation.body()))
    assert result.verdict == "fault"
    assert rules(result.faults) >= set(mutation.rules.split())
    assert all(fault.events for fault in result.faults)


@pytest.mark.parametrize("mutation", TOLERATED, ids=str)
def test_what_clients_tolerate_is_only_a_warning(mutation):
    assert content(read_stream(mutation.api, mutation.body())) == SAMPLE_CONTENT
    result = run_probe(mutation.api, "parallel", lambda asked: Raw(mutation.body()))
    assert (result.verdict, rules(result.warnings)) == ("pass", {mutation.rules})


def test_a_fault_quotes_the_events_that_broke_the_rule():
    [mutation] = [mutation for mutation in FAULTS if mutation.name == "two calls on index 0"]
    [fault] = read_stream("chat", mutation.body()).faults
    assert [event.split()[0] for event in fault.events] == ["#8", "#12"]
    assert ["call_0" in fault.events[0], "call_1" in fault.events[1]] == [True, True]


def slots(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value) if type(value) is list else ():
        yield value, key
        yield from slots(child)


@every_api
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(chance=st.randoms(use_true_random=True), turn=st.sampled_from([SAMPLE, CUT, FAILED]))
def test_no_reply_makes_the_rules_raise(api, chance, turn):
    events, reply = events_of(api, turn), json.loads(json.dumps(REPLIES[api](SAMPLE)))
    for document in (events, reply):
        for holder, key in chance.sample(list(slots(document)), chance.randint(1, 20)):
            holder[key] = chance.choice([None, True, -1, 1.5, "", "error", [], [[]], [{}], {}, {"type": []}])
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    for reading in (read_stream(api, stream), read_reply(api, json.dumps(reply).encode())):
        assert reading.finish or reading.faults
