"""The CPU to set up a small request with tools, beside vLLM's front end on the same template and vocabulary."""

import json
import statistics
from collections import defaultdict
from random import Random
from subprocess import PIPE, Popen
from time import process_time

from benchmarks import peers, texts
from benchmarks.parsers.tables import print_table
from benchmarks.server.bench import Bench, Server
from benchmarks.server.workload import APIS, Answer, prepared, request, runner_without_engine
from descant.api import ApiName
from descant.runner import Runner

ROUNDS, REQUESTS = 7, 100
ANSWER = Answer("Let me see.", "Here it is.", "pass")

Result = tuple[float, list[list[int]]]  # CPU seconds, and each prompt's ids


def in_vllm(vllm: "Popen[str]", api: ApiName, bodies: list[bytes]) -> Result:
    print(json.dumps([api, [body.decode() for body in bodies]]), file=vllm.stdin, flush=True)
    return json.loads(vllm.stdout.readline())


def in_descant(runner: Runner, api: ApiName, bodies: list[bytes]) -> Result:
    """The same stretch as `in_vllm`: from the request's bytes to the prompt's ids, with a parser ready."""
    start = process_time()
    prompts = [prepared(runner, api, body)[0].prompt.token_ids for body in bodies]
    seconds = process_time() - start
    return seconds, list(map(list, prompts))


async def served(bench: Bench, server: Server, api: str, bodies: list[bytes]) -> Result:
    """Whole requests, one after another: HTTP both ways, a short reply in one chunk, the log line and the store."""
    ids, prompts, streams = ANSWER.ids(bench.model), [], []
    start = server.cpu
    for body in bodies:
        response, generation = await bench.begin(server, api, body)
        generation.load(ids)
        generation.send()
        streams.append(await response.read())
        prompts.append(json.loads(generation.prompt))
    await server.until_idle()
    seconds = server.cpu - start
    for stream in streams if api in APIS else ():
        ANSWER.check(api, stream)
    return seconds, prompts


async def report(bench: Bench) -> None:
    runner, chance, times = runner_without_engine(bench.model), Random(0), defaultdict(list)
    with peers.start("-m", "benchmarks.server.vllm_front", bench.folder, stdin=PIPE, stdout=PIPE) as vllm:
        async with bench.descant() as descant, bench.relay() as relay:
            for api in list(APIS) * (1 + ROUNDS):
                bodies = [request(api, texts.excerpt(texts.prose(), 100, chance)) for _ in range(REQUESTS)]
                results = {
                    "set-up": in_descant(runner, api, bodies),
                    "whole": await served(bench, descant, api, bodies),
                }
                prompts = results["set-up"][1]
                results["relay"] = await served(bench, relay, "relay", [b'{"prompt": %a}' % ids for ids in prompts])
                if api != "messages":  # vLLM turns these into Chat Completions
                    results["vLLM"] = in_vllm(vllm, api, bodies)
                for name, (seconds, ids) in results.items():
                    if ids != prompts:
                        shown = [bench.model.tokens.decode(each[0]) for each in (ids, prompts)]
                        raise AssertionError(f"{api}, {name}: the prompts differ: {shown}")
                    times[api, name].append(seconds / REQUESTS * 1e6)
    rows = []
    for api, name in APIS.items():
        cost = {way: statistics.median(found[1:]) for (of, way), found in times.items() if of == api}
        theirs = cost.get("vLLM")
        ours = [f"{cost[way]:,.0f}" + (f" ({cost[way] / theirs:.2f})" if theirs else "") for way in ("set-up", "whole")]
        rows.append([name, f"{theirs:,.0f}" if theirs else "", *ours, f"{cost['relay']:,.0f}"])
    head = ["API", "vLLM, set-up", "Descant, set-up", "Descant, whole request", "Bare relay, whole request"]
    print_table("A small request with four tools, CPU µs (and its ratio to vLLM's set-up)", head, rows)
