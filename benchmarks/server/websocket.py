"""The server's CPU for a token of Responses over a WebSocket, beside the same over server-sent events."""

import asyncio
import json
import statistics
from collections import defaultdict
from random import Random

from aiohttp import ClientWebSocketResponse

from benchmarks import texts
from benchmarks.parsers.tables import print_table
from benchmarks.server.bench import Bench, Server
from benchmarks.server.engine import Generation
from benchmarks.server.streaming import CHARACTERS, ROUNDS
from benchmarks.server.workload import Answer, request

STREAMS = 20  # of each kind
BODY = request("responses", "Write a.py")

Stream = tuple[asyncio.Task[bytes], Generation]


async def over_http(bench: Bench, server: Server) -> Stream:
    response, generation = await bench.begin(server, "responses", BODY)
    return asyncio.create_task(response.read()), generation


async def over_websocket(bench: Bench, server: Server) -> Stream:
    socket = await server.connect("responses")
    await socket.send_json(json.loads(BODY) | {"type": "response.create"})
    return asyncio.create_task(_as_server_sent_events(socket)), await bench.engine.accept()


async def _as_server_sent_events(socket: ClientWebSocketResponse) -> bytes:
    frames = []
    async with socket:
        async for message in socket:
            kind = message.json()["type"]
            frames.append(f"event: {kind}\ndata: {message.data}\n\n")
            if kind in ("response.completed", "response.incomplete", "error"):
                break
    return "".join(frames).encode()


async def costs(bench: Bench, server: Server, chunk: int, chance: Random) -> list[float]:
    """CPU µs a token over a WebSocket and over HTTP. They take turns at every step, so drift slows both alike."""
    sources = (texts.prose(), texts.prose(), texts.code())
    answers = [Answer(*(texts.excerpt(text, CHARACTERS, chance) for text in sources)) for _ in range(STREAMS)]
    ways = [[await begin(bench, server) for _ in answers] for begin in (over_websocket, over_http)]
    for streams in ways:
        for (_, generation), answer in zip(streams, answers, strict=True):
            generation.load(answer.ids(bench.model))
    await server.until_idle()

    seconds, tokens = [0.0, 0.0], 0
    while places := [place for place, (_, generation) in enumerate(ways[0]) if len(generation.unsent) > chunk]:
        tokens += len(places) * chunk
        for way in chance.sample(range(2), 2):
            start = server.cpu
            await server.step([ways[way][place][1] for place in places], chunk)
            seconds[way] += server.cpu - start

    for streams in ways:
        await server.step([generation for _, generation in streams], chunk)
        for (reading, _), answer in zip(streams, answers, strict=True):
            answer.check("responses", await reading)
    return [each / tokens * 1e6 for each in seconds]


async def report(bench: Bench) -> None:
    chance, rounds = Random(0), defaultdict(list)
    async with bench.descant() as server:
        for chunk in [1, 8] * (1 + ROUNDS):
            rounds[chunk].append(await costs(bench, server, chunk, chance))
    rows = []
    for chunk, (_, *measured) in rounds.items():
        medians = [f"{statistics.median(way):.1f}" for way in zip(*measured, strict=True)]
        ratios = sorted(socket / http for socket, http in measured)
        rows.append([str(chunk), *medians, f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"])
    head = ["Tokens a chunk", "WebSocket", "Server-sent events", "Ratio (range)"]
    print_table(f"{STREAMS} streams of each kind, server CPU µs a token", head, rows)
