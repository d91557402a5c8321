"""Telling a server's fault from a model's poor choice."""

import asyncio
import threading
from dataclasses import replace

import pytest

from descant.check.endpoint import connect
from descant.check.probes import WEATHER_REQUEST
from descant.check.trial import Concluded, Trial
from tests.check.server import Raw, Server, correct, intended, limited, rules, run_probe, serving
from tests.check.streams import APIS, Turn, events_of, frame

CALL = '<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>'


def always(**turn):
    return lambda asked: Turn(**turn)


def unless_forced(**turn):
    return lambda asked: correct(asked) if asked.forced else Turn(**turn)


def changed(**turn):
    return lambda asked: replace(correct(asked), **turn)


def rewritten(change, *, when=lambda asked: True):
    def answer(asked):
        turn = correct(asked)
        return replace(turn, calls=tuple((name, change(text)) for name, text in turn.calls)) if when(asked) else turn

    return answer


def on_cut(change):
    return lambda asked: change(turn) if (turn := correct(asked)).finish == "length" else turn


def closed(turn, **more):
    return replace(turn, calls=((turn.calls[0][0], turn.calls[0][1] + '"}'),), **more)


def on_second_turn(answer):
    return lambda asked: answer(asked) if len(asked.messages) > 1 else correct(asked)


def on_stream(answer):
    """Messages cannot carry bad JSON outside a stream, so there the call is left as text."""
    return lambda asked: answer(asked) if asked.body["stream"] else Turn(text="a")


def broken_off(asked):
    body = frame(events_of(asked.api, correct(asked))[:3])
    return Raw(body, length=len(body) + 1)


FAULTS = {
    "required is ignored": ("required", always(text="Hello to you."), "tool_choice_ignored"),
    "another tool than the named": ("named", always(calls=(("get_weather", "{}"),)), "tool_choice_ignored"),
    "a call is left in the text": ("parallel", unless_forced(text=CALL), "markup_leak"),
    "a closer is left beside a call": ("parallel", changed(text="</tool_call>"), "markup_leak"),
    "reasoning is left in the text": ("parallel", changed(text="Hm.</think>"), "markup_leak"),
    "a header is left in the reasoning": ("parallel", changed(reasoning="<|channel|>analysis"), "markup_leak"),
    "a header is left in a name": ("required", always(calls=(("get_time<|channel|>", "{}"),)), "markup_leak"),
    "a call is filed as reasoning": ("parallel", unless_forced(reasoning=f"So: {CALL}"), "call_in_reasoning"),
    "arguments are filed as reasoning": (
        "parallel",
        unless_forced(reasoning='Go.{"city":"Oslo"}'),
        "call_in_reasoning",
    ),
    "calls are merged": ("parallel", always(calls=(("get_weather", '{"city": "a"}{"city": "b"}'),)), "calls_merged"),
    "UTF-8 is read as Latin-1": ("unicode", rewritten(lambda text: text.encode().decode("latin-1")), "encoding"),
    "streaming loses a brace": (
        "braces",
        rewritten(lambda text: text.replace("}", "", 1), when=lambda asked: asked.body["stream"]),
        "stream_differs",
    ),
    "the limit is hidden": ("token limit", on_cut(lambda turn: replace(turn, finish="stop")), "cut_call_complete"),
    "cut arguments are closed": ("token limit", on_cut(closed), "cut_call_complete"),
    "both at once": ("token limit", on_cut(lambda turn: closed(turn, finish="stop")), "cut_call_complete"),
    "the limit is ignored": ("token limit", lambda asked: limited(intended(asked), 500), "limit_ignored"),
    "a later turn reuses an id": ("second turn", changed(id_prefix="call_"), "call_id_reused"),
    "its own turn is refused": ("second turn", on_second_turn(lambda asked: asked.error(400, "no")), "history_refused"),
    "a valid request fails": ("required", lambda asked: asked.error(500, "list index out of range"), "server_error"),
    "a stream fails": ("required", changed(finish="error"), "server_error"),
    "an error is not JSON": ("required", lambda asked: Raw(b"<h1>Bad</h1>", 400, "text/html"), "error_shape"),
    "it hangs up": ("required", lambda asked: None, "no_reply"),
    "the connection breaks": ("parallel", broken_off, "no_ending"),
    "a stream has another type": (
        "parallel",
        lambda asked: Raw(frame(events_of(asked.api, correct(asked))), content_type="text/plain"),
        "content_type",
    ),
    "a plain request gets a stream": ("not streamed", lambda asked: Raw(b"data: {}\n\n"), "framing"),
}

NOT_FAULTS = {
    "one call, not two": ("parallel", always(calls=(("get_weather", '{"city": "Oslo"}'),)), "model"),
    "a value is copied wrongly": ("nested", rewritten(lambda text: text.replace("00731", "731")), "model"),
    "the model writes bad JSON": ("braces", on_stream(always(calls=(("save_note", '{"text": a}'),))), "model"),
    "the result is not used": ("second turn", on_second_turn(unless_forced(text="No idea.")), "model"),
    "a call comes only when forced": ("unicode", unless_forced(text="I cannot."), "pass"),
    "a call is drafted in reasoning": ("parallel", changed(reasoning=f"Perhaps {CALL}"), "pass"),
    "the model babbles a marker": ("parallel", unless_forced(text="<tool_call> hello"), "pass"),
    "a cut call is dropped": ("token limit", on_cut(lambda turn: replace(turn, calls=())), "pass"),
    "the call is too short to cut": ("token limit", always(calls=(("save_note", "{}"),), tokens=9), "inconclusive"),
    "reasoning uses up the limit": ("required", always(reasoning="Hm", finish="length"), "inconclusive"),
    "the server is busy": ("required", lambda asked: Raw(b"Slow down", 429, "text/plain"), "inconclusive"),
    "a feature is declined": ("named", lambda asked: asked.error(400, "not supported"), "refused"),
    "a guarantee fails": ("required", lambda asked: asked.error(502, "tool_choice was not met"), "refused"),
    "it fails in the stream": ("required", changed(finish="error", error="a call was required"), "refused"),
}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(("probe", "answer", "rule"), FAULTS.values(), ids=FAULTS)
def test_the_server_is_blamed(api, probe, answer, rule):
    result = run_probe(api, probe, answer)
    assert (result.verdict, rules(result.faults)) == ("fault", {rule})


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(("probe", "answer", "verdict"), NOT_FAULTS.values(), ids=NOT_FAULTS)
def test_the_server_is_not_blamed(api, probe, answer, verdict):
    result = run_probe(api, probe, answer)
    assert (result.verdict, result.faults) == (verdict, [])


def test_a_value_that_is_wrong_only_once_is_the_models():
    first = iter([True])
    answer = rewritten(lambda text: text.replace("tea", "tee"), when=lambda asked: next(first, False))
    assert run_probe("chat", "nested", answer).verdict == "model"


def test_fields_that_a_model_refuses_are_left_out():
    def answer(asked):
        refused = [name for name in ("temperature", "max_tokens") if name in asked.body]
        return asked.error(400, f"Unsupported parameter: '{refused[0]}'") if refused else correct(asked)

    assert run_probe("chat", "token limit", answer).verdict == "pass"


def test_a_slow_server_is_not_a_broken_one():
    async def ask(url):
        async with connect(url, None, timeout=0.05) as endpoint:
            await Trial(endpoint, "chat", "m", 500).ask(WEATHER_REQUEST)

    def hang(asked):
        released.wait(30)

    released = threading.Event()
    with serving(Server(hang)) as url:
        with pytest.raises(Concluded) as conclusion:
            asyncio.run(ask(url))
        released.set()
    assert conclusion.value.verdict == "inconclusive"
    assert "--timeout" in conclusion.value.note
