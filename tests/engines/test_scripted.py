"""Every adapter against a fake server, for what a real engine does not do on demand: exact output, and faults."""

import asyncio
import traceback

import pytest

from descant.core.events import Logprob
from descant.core.tokens import Constraint
from descant.engines import Ending
from descant.errors import ContextOverflowError, EngineError, RequestError, SetupError
from tests.engines.driving import END, OTHER_END, complete, connected, encode, fake, request, run_once
from tests.support.fake_engines import FAULTS, LATE_FAULTS, PROTOCOLS

pytestmark = pytest.mark.parametrize("protocol", PROTOCOLS)

TEXT = 'Hi 🦜 你好<|im_start|>{"a": 1}'
KEY = "sk-very-secret"


@pytest.mark.parametrize("batch_size", [1, 3, 1000])
def test_streams_the_turn_up_to_its_stop_token(protocol, batch_size):
    with fake(protocol, TEXT, batch_size=batch_size, cached_tokens=7) as server:
        output = run_once(server)
    assert output.text == TEXT + "<|im_end|>"
    if protocol == "ollama":
        assert output.ending == Ending("stop", exact=False, output_tokens=len(encode(TEXT)) + 1)
        assert 1 in output.ids
    else:
        assert (output.ids, output.ending) == ([*encode(TEXT), END], Ending("stop", cached_tokens=7))


def test_tokens_that_arrive_together_leave_as_one_batch(protocol):
    with fake(protocol, batch_size=1000) as server:
        assert len(run_once(server).batches) == 2


def test_the_token_limit_ends_in_length(protocol):
    with fake(protocol, "one two three four") as server:
        output = run_once(server, max_tokens=2)
    assert (output.text, output.ending.reason) == ("one two", "length")


def test_every_stop_token_stops(protocol):
    with fake(protocol, "one<repo_name> two three") as server:
        output = run_once(server)
    assert (output.ids, output.ending.reason) == ([*encode("one"), OTHER_END], "stop")


def test_a_stop_tokens_spelling_in_ordinary_tokens_is_text(protocol):
    ids = [*encode("<|im"), *encode("_end|> on")]
    with fake(protocol, ids) as server:
        assert run_once(server).ids == [*ids, END]


@pytest.mark.parametrize("alternatives", [0, 1])
def test_logprobs(protocol, alternatives):
    with fake(protocol, "one two") as server:
        output = run_once(server, logprobs=alternatives)
    expected = [Logprob(piece, -0.5, (Logprob(piece, -0.5),)[:alternatives]) for piece in (b"one", b" two")]
    assert output.logprobs[:2] == expected


def test_a_long_prompt_is_sent_whole(protocol):
    prompt = encode("word ") * 60_000
    with fake(protocol, "Yes", context_length=200_000) as server:
        assert run_once(server, prompt, options={"context_length": 200_000}).text == "Yes<|im_end|>"
    assert len(str(server.bodies[0])) > 300_000


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_an_engine_error_and_the_next_request_works(protocol, fault, caplog):
    patience = {"first_token_timeout" if fault.startswith("hangs") else "token_timeout": 0.05}

    async def failing(server):
        async with connected(server, api_key=KEY, **patience if fault[:5] in ("hangs", "stall") else {}) as engine:
            server.fail(fault, times=2)
            with pytest.raises(EngineError) as caught:
                await complete(engine)
            await asyncio.to_thread(server.wait_until_idle)
            attempts = len(server.bodies)
            server.heal()
            if fault[:5] not in ("hangs", "stall"):  # those run with a patience too short to rely on
                assert (await complete(engine)).ending.reason == "stop"
            return "".join(traceback.format_exception(caught.value)), attempts

    with fake(protocol, api_key=KEY, delay=0.002) as server:
        report, attempts = asyncio.run(failing(server))
    assert "aardvark" not in report + caplog.text
    assert KEY not in report + caplog.text
    if fault in LATE_FAULTS:
        assert attempts == 1


@pytest.mark.parametrize("fault", ["busy", "dies_after_headers"])
def test_a_passing_fault_before_the_first_token_is_retried(protocol, fault):
    with fake(protocol, "Yes") as server:
        server.fail(fault)
        assert run_once(server).text == "Yes<|im_end|>"
        assert len(server.bodies) == 2


def test_an_engine_that_went_away_is_used_again_when_it_is_back(protocol):
    async def scenario(server):
        async with connected(server) as engine:
            server.stop()
            with pytest.raises(EngineError, match="cannot connect"):
                await complete(engine)
            server.start()
            assert (await complete(engine)).ending.reason == "stop"

    with fake(protocol) as server:
        asyncio.run(scenario(server))


@pytest.mark.parametrize("how", ["close", "cancel"])
def test_leaving_stops_the_engines_work(protocol, how, monkeypatch):
    monkeypatch.setattr("descant.engines.http.remote.REFUSAL_SECONDS", 0.02)  # a silent engine has it run out

    async def scenario(server):
        async with connected(server) as engine:
            stream = engine.generate(request())
            await anext(stream)
            if how == "close":
                await stream.aclose()
            else:
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(stream), 0.01)
            await asyncio.to_thread(server.wait_until_idle)

    with fake(protocol) as server:
        server.fail("hangs_after_headers")
        asyncio.run(scenario(server))
        assert server.cancelled == 1


def test_context_overflow(protocol):
    with fake(protocol, context_length=101) as server:
        with pytest.raises(ContextOverflowError, match=r"150 tokens > (96|101) maximum"):
            run_once(server, [5] * 150)
        assert not server.bodies
        server.fail("overflow")
        with pytest.raises(ContextOverflowError, match="50 tokens > "):
            run_once(server, [5] * 50)


def test_what_would_break_an_engine_is_never_sent(protocol):
    with fake(protocol) as server:
        with pytest.raises(EngineError, match="cannot read a lark grammar"):
            run_once(server, constraint=Constraint("lark", 'start: "a"'))
        with pytest.raises(RequestError, match="max_tokens"):
            run_once(server, max_tokens=0)
        with pytest.raises(RequestError, match="empty"):
            run_once(server, [])
        with pytest.raises(RequestError, match="logit_bias"):
            run_once(server, logit_bias={10**7: 1.0})
        assert not server.bodies


def test_start_waits_for_an_engine_that_is_loading(protocol):
    with fake(protocol, loading=1) as server:
        assert run_once(server).ending.reason == "stop"


def test_start_gives_up_and_says_why(protocol):
    with fake(protocol, loading=1000) as server, pytest.raises(SetupError, match=rf"{server.url} .*503"):
        run_once(server, options={"start_timeout": 0.001})


def test_a_wrong_key_is_a_setup_error(protocol):
    with fake(protocol, api_key=KEY) as server, pytest.raises(SetupError, match="refused the key") as caught:
        run_once(server, options={"api_key": "sk-wrong"})
    assert "sk-wrong" not in str(caught.value)
