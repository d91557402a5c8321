"""smg as a process, and the stand-in for vLLM's gRPC service that it talks to. All of it is on loopback."""

import asyncio
import socket
import subprocess
import sys
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import grpc
from smg_grpc_proto import vllm_engine_pb2 as messages
from smg_grpc_proto import vllm_engine_pb2_grpc as service

from benchmarks.gateway import PACKAGES
from benchmarks.server.bench import Server
from benchmarks.server.workload import CONTEXT
from descant.core.tokens import TokenTable

# Its newer parser, its cache of encoded prefixes and a quiet log. Each makes it cheaper than its defaults.
_TUNING = {
    "--parser": "symphony",
    "--tool-call-parser": "qwen3_tagged",
    "--reasoning-parser": "qwen3_tagged",
    "--tokenizer-cache-l1-max-memory": 256 << 20,
    "--log-level": "warn",
}


class GrpcGeneration:
    """One request, accepted and waiting for its tokens."""

    def __init__(self, prompt_ids: list[int], context: grpc.aio.ServicerContext) -> None:
        self.prompt_ids = prompt_ids
        self.unsent: deque[list[int]] = deque()
        self.over = asyncio.Event()
        self._context = context
        self._sent = 0

    def load(self, ids: Sequence[int], together: int) -> None:
        self.unsent += [list(ids[start : start + together]) for start in range(0, len(ids), together)]

    async def send_chunk(self) -> None:
        ids = self.unsent.popleft()
        self._sent += len(ids)
        counts = {"prompt_tokens": len(self.prompt_ids), "completion_tokens": self._sent}
        chunk = messages.GenerateStreamChunk(token_ids=ids, **counts)
        await self._context.write(messages.GenerateResponse(chunk=chunk))
        if not self.unsent:
            ending = messages.GenerateComplete(finish_reason="stop", **counts)
            await self._context.write(messages.GenerateResponse(complete=ending))
            self.over.set()


class GrpcEngine(service.VllmEngineServicer):
    def __init__(self, folder: Path, tokens: TokenTable) -> None:
        self.folder = folder
        self._tokens = tokens
        self._accepted: asyncio.Queue[GrpcGeneration] = asyncio.Queue()

    async def accept(self) -> GrpcGeneration:
        return await self._accepted.get()

    async def Generate(self, request, context):
        generation = GrpcGeneration(list(request.tokenized.input_ids), context)
        self._accepted.put_nowait(generation)
        await generation.over.wait()

    async def GetModelInfo(self, request, context):
        return messages.GetModelInfoResponse(
            served_model_name="m",
            model_path=str(self.folder),
            tokenizer_path=str(self.folder),
            is_generation=True,
            max_context_length=CONTEXT,
            max_req_input_len=CONTEXT,
            vocab_size=len(self._tokens.pieces),
            eos_token_ids=sorted(self._tokens.stop_ids),
        )

    async def GetServerInfo(self, request, context):
        return messages.GetServerInfoResponse(server_type="vllm-grpc", data_parallel_size=1)

    async def GetLoads(self, request, context):
        return messages.GetLoadsResponse(dp_rank_count=1, loads=[messages.SchedulerLoad()])

    async def HealthCheck(self, request, context):
        return messages.HealthCheckResponse(healthy=True)

    async def Abort(self, request, context):
        return messages.AbortResponse()


@asynccontextmanager
async def tuned_smg(engine: GrpcEngine) -> AsyncIterator[Server]:
    listener = grpc.aio.server()
    service.add_VllmEngineServicer_to_server(engine, listener)
    engine_port = listener.add_insecure_port("127.0.0.1:0")
    await listener.start()
    port, metrics_port = _two_free_ports()
    url = f"http://127.0.0.1:{port}"
    process = _launch(engine.folder, port, metrics_port, engine_port)
    try:
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, headers={"content-type": "application/json"}) as session:
            while not await _is_ready(session, url):
                if process.poll() is not None:
                    raise RuntimeError(f"smg did not start:\n{(engine.folder / 'smg.log').read_text()}")
                await asyncio.sleep(0.1)
            yield Server(process.pid, url, session)
    finally:
        process.kill()
        process.wait()
        await listener.stop(0)


def _launch(folder: Path, port: int, metrics_port: int, engine_port: int) -> "subprocess.Popen[bytes]":
    """It exports no traces unless a flag asks for them, and it inherits no variable that could."""
    options = _TUNING | {
        "--host": "127.0.0.1",
        "--port": port,
        "--prometheus-host": "127.0.0.1",
        "--prometheus-port": metrics_port,
        "--worker-urls": f"grpc://127.0.0.1:{engine_port}",
        "--backend": "vllm",
        "--model-path": folder,
        "--policy": "round_robin",
    }
    command = [sys.executable, "-m", "smg", "launch", "--tokenizer-cache-enable-l1"]
    for name, value in options.items():
        command += [name, str(value)]
    variables = {"PYTHONPATH": str(PACKAGES), "HOME": str(folder), "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}
    with (folder / "smg.log").open("w") as log:
        return subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)


async def _is_ready(session: aiohttp.ClientSession, url: str) -> bool:
    with suppress(aiohttp.ClientError):
        async with session.get(f"{url}/readiness") as response:
            return response.status == 200
    return False


def _two_free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]
