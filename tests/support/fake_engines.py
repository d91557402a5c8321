"""Servers on loopback that speak each engine's wire protocol, play a script, and fail on demand.

    with FakeEngine("vllm", tokens, encode, ["Hello"]) as fake:
        engine = open_engine(fake.kind, model="any", urls=[fake.url])
        fake.fail("dies")   # the next request only

Each runs in a thread of its own, so it serves synchronous tests and any event loop alike.
"""

import asyncio
import json
import threading
import time
from collections import deque
from itertools import cycle

from aiohttp import web

from descant.engines.http.grammar_probe import PROBE_WORD
from tests.support.engine_wires import WIRES

PROTOCOLS = tuple(WIRES)
# Faults that strike before any token has been sent, and those that strike after some.
REFUSALS = {"refuses": 500, "rejects": 400, "busy": 503, "throttles": 429}
EARLY_FAULTS = ("refuses", "busy", "hangs", "hangs_after_headers", "dies_after_headers")
LATE_FAULTS = ("stalls", "dies", "garbage", "unknown_token", "error_event", "no_finish")
FAULTS = EARLY_FAULTS + LATE_FAULTS
_VERSIONS = {"llamacpp": "b9222-0a1b2c3", "vllm": "0.32.0", "sglang": "1.0.1", "ollama": "0.24.0"}


class FakeEngine:
    """`script` holds turns, as text or ids, played in a circle; `batch_size` events go out in each write."""

    def __init__(self, protocol, tokens, encode, script=("Hello there, friend.",), **settings):
        self.kind = protocol.partition("-")[0]
        self.tokens, self.encode = tokens, encode
        self.batch_size = settings.pop("batch_size", 1)
        self.delay = settings.pop("delay", 0.0)
        self.api_key = settings.pop("api_key", None)
        self.context_length = settings.pop("context_length", 8192)
        self.cached_tokens = settings.pop("cached_tokens", 0)
        self.tokens_per_image = settings.pop("tokens_per_image", 0)  # for SGLang, which then has vision
        self.architectures = settings.pop("architectures", None)  # for SGLang
        self.adapters = settings.pop("adapters", [])  # of the first model
        self.loads_adapters = settings.pop("loads_adapters", False)  # while it runs
        self.adapters_used = []  # by each request, with None for the base model
        self.lists = 0  # how often /v1/models was read
        self.owner = settings.pop("owner", None)  # whom /v1/models names
        self.list_fails = False
        self.retry_after = None  # for refusals
        self.headers = []
        self.models = settings.pop("models", ["served"])
        self.loading = settings.pop("loading", 0)  # how many requests of any kind get a 503 first
        self.version = settings.pop("version", _VERSIONS[self.kind])
        self.server_info = settings.pop("server_info", {})  # more facts about itself, for SGLang and Ollama
        # What it does with a grammar for llguidance, and with any other: enforces, ignores, refuses, dies, hangs or
        # is_full.
        self.on_lark = settings.pop("on_lark", "enforces")
        self.on_other_grammars = settings.pop("on_other_grammars", "enforces")
        assert not settings, settings
        self.bodies = []
        self.probes = []  # the bodies with which Descant checked grammars at its start
        self.running = self.cancelled = self.port = 0
        self._wire = WIRES[protocol](self)
        self._faults = deque()
        self.play(script)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def play(self, script):
        self._turns = cycle(script)

    def fail(self, fault, times=1):
        """Play one of FAULTS or of the few others on the next requests. Descant retries an early fault once."""
        assert fault in (*FAULTS, "throttles", "overflow", "only_pings", "rejects", "rejects_in_stream")
        self._faults.extend([fault] * times)

    def heal(self):
        self._faults.clear()

    def wait_until_idle(self):
        """Returns once no request is being served, which is how a test sees that a connection was closed."""
        deadline = time.monotonic() + 10
        while self.running:
            assert time.monotonic() < deadline, "the engine is still serving a request"
            time.sleep(0.005)

    def start(self):
        """After `stop`, it comes back on the same port."""
        self._call(self._listen())

    def stop(self):
        self._call(self._runner.cleanup())

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(timeout=20)

    async def _listen(self):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()
        self.port = self._runner.addresses[0][1]

    async def _handle(self, request):
        if self.api_key and request.headers.get("Authorization") != f"Bearer {self.api_key}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        if self.loading:
            self.loading -= 1
            return web.json_response(self._wire.error("Loading model", 503), status=503)
        body = json.loads(await request.content.read() or b"null")
        self.lists += request.path == "/v1/models"
        if request.path == "/v1/load_lora_adapter" and self.kind == "vllm" and self.loads_adapters:
            return web.Response(status=405)
        if request.path == "/v1/models" and self.list_fails:
            return web.Response(status=500)
        if request.path == "/v1/embeddings":
            self.adapters_used.append(self._wire.adapter_of(body))
            return web.json_response({"data": [{"embedding": [0.5]}], "model": body["model"]})
        self.headers.append(request.headers)
        if request.path != self._wire.path:
            answer = self._wire.setup(request.path, body)
            return web.Response(status=404, text="not found") if answer is None else web.json_response(answer)
        if refusal := self._wire.refusal(body):
            return web.json_response(refusal, status=400)
        if PROBE_WORD in str(body):
            return await self._answer_probe(request, body)
        self.bodies.append(body)
        self.adapters_used.append(self._wire.adapter_of(body))
        self.running += 1
        try:
            return await self._generate(request, body, self._faults.popleft() if self._faults else None)
        except (asyncio.CancelledError, ConnectionError):
            self.cancelled += 1
            raise asyncio.CancelledError from None
        finally:
            self.running -= 1

    async def _answer_probe(self, request, body):
        self.probes.append(body)
        habit = self.on_lark if "start: " in str(body) else self.on_other_grammars
        if habit == "refuses":
            return web.json_response(self._wire.error("Invalid grammar specification.", 400), status=400)
        if habit == "is_full":
            return web.json_response(self._wire.error("Context size has been exceeded.", 500), status=500)
        if habit == "hangs":
            await asyncio.Future()
        if habit == "dies":
            request.transport.abort()
        ids = self.encode(PROBE_WORD if habit == "enforces" else "Hello there, friend.")
        frames = b"".join(map(self._wire.frame, self._wire.events(body, [*ids, min(self.tokens.stop_ids)])))
        return web.Response(body=frames, content_type=self._wire.content_type)

    async def _generate(self, request, body, fault):
        # Real engines quote requests in their errors.
        quote = f"cannot serve {self._wire.prompt_text(body)} for {request.headers.get('Authorization')}"
        if fault in REFUSALS:
            status = REFUSALS[fault]
            headers = {"retry-after": self.retry_after} if self.retry_after else None
            return web.json_response(self._wire.error(quote, status), status=status, headers=headers)
        if fault == "overflow":
            return web.json_response(self._wire.overflow(body), status=400)
        if fault == "hangs":
            await asyncio.Future()
        response = web.StreamResponse(headers={"Content-Type": self._wire.content_type})
        await response.prepare(request)
        await self._write(response, self._frames(body, fault, quote))
        while fault == "only_pings":
            await asyncio.sleep(0.01)
            await response.write(b": ping\n\n")
        if fault in ("stalls", "hangs_after_headers"):
            await asyncio.Future()
        if fault in ("dies", "dies_after_headers"):
            await asyncio.sleep(0.05)  # so that what was sent is read before the connection breaks
            request.transport.abort()
        return response

    def _frames(self, body, fault, quote):
        if fault in EARLY_FAULTS:
            return []
        if fault == "rejects_in_stream":
            return [self._wire.frame(self._wire.error(quote, 400))]
        turn = next(self._turns)
        ids = list(self.encode(turn) if isinstance(turn, str) else turn)
        if not ids or ids[-1] not in self.tokens.stop_ids:
            ids.append(min(self.tokens.stop_ids))
        frames = [self._wire.frame(event) for event in self._wire.events(body, ids)]
        if fault is None:
            return frames
        half = frames[: len(ids) // 2 + 1]
        extra = {
            "garbage": b"data: {\xff" + quote.encode() + b"\n\n",
            "unknown_token": self._wire.frame(self._wire.unknown_token(len(half))),
            "error_event": self._wire.frame(self._wire.error(quote, 500)),
        }
        return [*half, extra[fault], *frames[len(half) :]] if fault in extra else half

    async def _write(self, response, frames):
        for start in range(0, len(frames), self.batch_size):
            await asyncio.sleep(self.delay)
            await response.write(b"".join(frames[start : start + self.batch_size]))
