"""Which weights answer a request, and how soon: LoRA adapters and priorities."""

import asyncio

import pytest
from msgspec.structs import replace

from descant.core.conversation import Routing
from descant.errors import EngineError, NotFoundError
from tests.engines.driving import connected, fake, request


@pytest.fixture(autouse=True)
def no_watch(monkeypatch):
    monkeypatch.setattr("descant.engines.http.pool._WATCH_SECONDS", 600)


async def ask(engine, name="", **routing):
    async for _ in engine.generate(replace(request(), routing=Routing(name, **routing))):
        pass


async def embed(engine, name):
    async with engine.forward("/v1/embeddings", {"input": "Hi"}, Routing(name)) as answer:
        await answer.read()


@pytest.mark.parametrize("send", [ask, embed])
@pytest.mark.parametrize(
    ("name", "engine_model", "adapter"),
    [
        ("tuned", None, "tuned"),
        ("served:tuned", None, "tuned"),
        ("alias:tuned", None, "tuned"),
        ("any", "tuned", "tuned"),
        ("other", "tuned", "other"),
        ("llama3:8b", None, None),
    ],
)
def test_sglang_uses_the_adapter_that_is_named(send, name, engine_model, adapter):
    async def scenario(server):
        async with connected(server, engine_model=engine_model) as engine:
            await send(engine, name)
            with pytest.raises(NotFoundError, match="'missing'"):
                await send(engine, "served:missing")

    with fake("sglang", adapters=["tuned", "other"]) as server:
        asyncio.run(scenario(server))
    assert server.adapters_used == [adapter]


@pytest.mark.parametrize("send", [ask, embed])
@pytest.mark.parametrize("protocol", ["vllm", "sglang"])
def test_an_adapter_is_used_as_soon_as_it_is_loaded(protocol, send):
    async def scenario(server):
        async with connected(server) as engine:
            await send(engine, "step-1")
            server.adapters = ["step-1"]
            lists_before = server.lists
            await asyncio.gather(*(send(engine, "step-1") for _ in range(8)))
            assert server.lists - lists_before <= 2
            server.list_fails = True
            await send(engine, "served")
            with pytest.raises(EngineError, match="does not list its adapters"):
                await send(engine, "step-2")

    with fake(protocol, loads_adapters=True) as server:
        asyncio.run(scenario(server))
    assert server.adapters_used == [None, *["step-1"] * 8, None]


@pytest.mark.parametrize("protocol", ["vllm", "sglang"])
def test_an_engine_that_shows_no_sign_of_adapters_is_asked_once_for_each_name(protocol):
    async def scenario(server):
        async with connected(server) as engine:
            lists_before = server.lists
            for _ in range(3):
                await ask(engine, "gpt-5")
            assert server.lists == lists_before + 1
            server.adapters = ["tuned"]
            await ask(engine, "tuned")

    with fake(protocol) as server:
        asyncio.run(scenario(server))
    assert server.adapters_used == [None, None, None, "tuned"]


@pytest.mark.parametrize(
    ("flags", "sent"),
    [
        ({"enable_priority_scheduling": False}, [None, None]),
        ({}, [-3, 0]),
        ({"schedule_low_priority_values_first": True}, [3, 0]),
        ({"default_priority_value": 7}, [-3, None]),
    ],
)
def test_on_sglang_a_lower_priority_goes_first_or_is_known_to_be_ignored(flags, sent):
    async def scenario(server):
        async with connected(server) as engine:
            await ask(engine, priority=3)
            await ask(engine)
            return engine.info.routing

    with fake("sglang", server_info={"enable_priority_scheduling": True} | flags) as server:
        honoured = asyncio.run(scenario(server))
    assert [body.get("priority") for body in server.bodies] == sent
    assert ("priority" in honoured) == (sent[0] is not None)
