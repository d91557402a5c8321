import asyncio
from contextlib import AsyncExitStack, ExitStack, aclosing

import pytest

from descant.engines.http import pool
from descant.errors import EngineError, SetupError
from tests.engines.driving import complete, connected, encode, fake, request, until


@pytest.fixture
def fleet(monkeypatch):
    """Three engines, each of which answers with its own number."""
    monkeypatch.setattr(pool, "_WATCH_SECONDS", 0.05)
    with ExitStack() as stack:
        yield [stack.enter_context(fake("vllm", str(number))) for number in range(3)]


async def placement(engine, affinities=range(1, 41)):
    return [int((await complete(engine, affinity=affinity)).text[0]) for affinity in affinities]


async def eventually_uses(engine, number):
    async with asyncio.timeout(20):
        while number not in await placement(engine):
            pass


def test_an_affinity_stays_on_one_engine_whatever_the_order_of_urls(fleet):
    async def scenario():
        async with connected(*fleet) as one, connected(*reversed(fleet)) as other:
            first = await placement(one)
            assert set(first) == {0, 1, 2}
            assert await placement(other) == first

    asyncio.run(scenario())


@pytest.mark.parametrize(("affinity", "most"), [(0, 10), (7, 15)])
def test_load_is_spread_even_within_one_affinity(fleet, affinity, most):
    async def scenario():
        async with connected(*fleet) as engine, AsyncExitStack() as streams:
            for _ in range(30):
                await anext(await streams.enter_async_context(aclosing(engine.generate(request(affinity=affinity)))))

    asyncio.run(scenario())
    assert max(len(server.bodies) for server in fleet) == most


def test_only_a_dead_engines_share_moves_and_it_is_taken_back(fleet):
    async def scenario():
        async with connected(*fleet) as engine:
            before = await placement(engine)
            fleet[0].stop()
            during = await placement(engine)
            assert all(now == was or (was == 0 and now != 0) for was, now in zip(before, during, strict=True))
            fleet[0].start()
            await eventually_uses(engine, 0)
            assert await placement(engine) == before

    asyncio.run(scenario())


def test_a_hung_engine_is_left_for_another(fleet):
    async def scenario():
        async with connected(*fleet, first_token_timeout=0.5) as engine:
            (home,) = await placement(engine, [1])
            fleet[home].fail("hangs")
            assert await placement(engine, [1]) != [home]

    asyncio.run(scenario())


def test_a_stream_that_has_begun_is_never_repeated_elsewhere():
    async def scenario(*servers):
        async with connected(*servers) as engine:
            with pytest.raises(EngineError):
                await complete(engine)

    with fake("vllm") as one, fake("vllm") as other:
        one.fail("dies")
        asyncio.run(scenario(one, other))
        assert (len(one.bodies), len(other.bodies)) == (1, 0)


def test_starts_with_one_engine_up_and_admits_the_others_after_checking_them(fleet, caplog):
    async def scenario():
        async with connected(*fleet) as engine:
            assert set(await placement(engine)) == {2}
            fleet[1].encode = lambda text: encode(text)[::-1]
            fleet[1].start()
            fleet[0].start()
            await eventually_uses(engine, 0)
            assert 1 not in await placement(engine)

    fleet[0].stop()
    fleet[1].stop()
    asyncio.run(scenario())
    assert "does not use the vocabulary" in caplog.text


def test_one_wrong_engine_stops_the_start(fleet):
    async def scenario():
        async with connected(*fleet):
            pass

    fleet[1].api_key = "key"
    with pytest.raises(SetupError, match=f"{fleet[1].url} needs a key"):
        asyncio.run(scenario())


def test_readiness_follows_the_engines_without_any_request(fleet):
    async def scenario():
        async with connected(*fleet[:2]) as engine:
            fleet[0].stop()
            await asyncio.sleep(0.1)
            assert engine.ready
            fleet[1].stop()
            await until(lambda: not engine.ready)
            fleet[0].start()
            await until(lambda: engine.ready)
        assert not engine.ready

    asyncio.run(scenario())


def test_an_engine_that_comes_back_with_another_model_gets_no_request(fleet, caplog):
    async def scenario(server):
        async with connected(server) as engine:
            server.stop()
            await until(lambda: not engine.ready)
            server.encode = lambda text: encode(text)[::-1]
            server.start()
            await until(lambda: "does not use the vocabulary" in caplog.text)
            with pytest.raises(EngineError, match="no engine serves this model"):
                await complete(engine)
            assert (engine.ready, server.bodies) == (False, [])

    asyncio.run(scenario(fleet[0]))


@pytest.mark.parametrize("list_fails", [True, False])
@pytest.mark.parametrize("is_the_same", [True, False])
def test_a_request_that_is_first_to_find_an_engine_back_checks_its_model(monkeypatch, is_the_same, list_fails):
    monkeypatch.setattr(pool, "_WATCH_SECONDS", 600)

    async def scenario(server):
        async with connected(server) as engine:
            server.stop()
            with pytest.raises(EngineError):
                await complete(engine)
            server.list_fails = list_fails
            if not is_the_same:
                server.encode = lambda text: encode(text)[::-1]
            server.start()
            results = await asyncio.gather(complete(engine), complete(engine), return_exceptions=True)
            return engine.ready, len(server.bodies), [isinstance(result, EngineError) for result in results]

    with fake("vllm", "Hi.") as server:
        expected = (True, 2, [False, False]) if is_the_same else (False, 0, [True, True])
        assert asyncio.run(scenario(server)) == expected


def test_a_model_that_is_swapped_unseen_gets_no_request(monkeypatch):
    monkeypatch.setattr(pool, "_WATCH_SECONDS", 600)
    monkeypatch.setattr(pool, "_QUICKEST_START_SECONDS", 0)

    async def scenario(server):
        async with connected(server) as engine:
            await complete(engine)
            server.encode = lambda text: encode(text)[::-1]
            server.models = ["other.gguf"]
            with pytest.raises(EngineError, match="no engine serves this model"):
                await complete(engine)
            assert len(server.bodies) == 1

    with fake("llamacpp", "Hi.") as server:
        asyncio.run(scenario(server))
