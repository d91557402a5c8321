"""A stand-in for vLLM on a loopback socket. It writes vLLM's events, each only when the benchmark says so."""

import asyncio
import json
import re
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

import msgspec

from benchmarks.server.workload import CONTEXT
from descant import Model
from descant.engines.http.grammar_probe import PROBE_WORD

_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\n%b\r\n\r\n"
_EVENT = b'data: {"id":"cmpl-a5542f2700cb5f58","object":"text_completion","created":1798187392,"model":"m",%b}\n\n'
_CHOICE = (
    b'"choices":[{"index":0,"text":%b,"logprobs":null,"finish_reason":%b,"stop_reason":null,'
    b'"prompt_token_ids":%b,"token_ids":%b}]'
)
NO_REFUSAL = b":\n\n"  # a comment; Descant would otherwise wait a second for the first event of every stream
_IMAGE_PATH = "/inference/v1/generate"
_USAGE = b'"choices":[],"usage":{"prompt_tokens_details":{"cached_tokens":0}}'


class _Completion(msgspec.Struct):
    prompt: msgspec.Raw


class Generation:
    """One request, accepted and waiting for its tokens."""

    def __init__(self, writer: asyncio.StreamWriter, prompt: bytes, model: Model) -> None:
        self.prompt = prompt  # its ids, in JSON
        self.unsent: deque[bytes] = deque()
        self._writer, self._tokens = writer, model.tokens

    @property
    def prompt_ids(self) -> list[int]:
        return msgspec.json.decode(self.prompt)

    @property
    def prompt_text(self) -> str:
        return self._tokens.decode(self.prompt_ids)

    def load(self, ids: Sequence[int], together: int = 1) -> None:
        """Make the events, each with `together` tokens."""
        for start in range(0, len(ids), together):
            tokens = ids[start : start + together]
            text = msgspec.json.encode(self._tokens.decode(tokens))
            finish = b'"stop"' if start + together >= len(ids) else b"null"
            prompt = self.prompt if start == 0 else b"null"
            self.unsent.append(_EVENT % (_CHOICE % (text, finish, prompt, msgspec.json.encode(tokens))))
        self.unsent[-1] += _EVENT % _USAGE + b"data: [DONE]\n\n"

    def send(self, tokens: int | None = None) -> None:
        """So many tokens in one chunk; by default, all."""
        if chunk := b"".join(self.unsent.popleft() for _ in range(min(tokens or CONTEXT, len(self.unsent)))):
            self._writer.write(b"%x\r\n%b\r\n%b" % (len(chunk), chunk, b"" if self.unsent else b"0\r\n\r\n"))

    async def send_chunk(self) -> None:
        """One event, in the way that an engine on gRPC sends it."""
        self.send(1)


class Engine:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._accepted: asyncio.Queue[Generation] = asyncio.Queue()

    async def accept(self) -> Generation:
        """The next request that has come."""
        return await self._accepted.get()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """As vLLM does, it leaves it to its client to close a connection."""
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                await self._answer(reader, writer)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        length = re.search(r"content-length: (\d+)", head)
        path, body = head.split()[1], await reader.readexactly(int(length[1]) if length else 0)
        if path == "/v1/completions" and PROBE_WORD.encode() in body:  # Descant's check of grammars, at its start
            writer.write(_HEAD % (b"text/event-stream", b"transfer-encoding: chunked"))
            probe = Generation(writer, b"[]", self._model)
            probe.load(self._model.encode(PROBE_WORD))
            probe.send()
        elif path == _IMAGE_PATH and not body:  # Descant's check that the route exists
            writer.write(b"HTTP/1.1 405 Method Not Allowed\r\ncontent-length: 0\r\n\r\n")
        elif path in ("/v1/completions", _IMAGE_PATH):
            writer.write(_HEAD % (b"text/event-stream", b"transfer-encoding: chunked"))
            writer.write(b"%x\r\n%b\r\n" % (len(NO_REFUSAL), NO_REFUSAL))
            prompt = b"[]"  # decoding megabytes of images would hold up the benchmark's own clients
            if path != _IMAGE_PATH:
                prompt = bytes(msgspec.json.decode(body, type=_Completion).prompt)
            self._accepted.put_nowait(Generation(writer, prompt, self._model))
        else:
            answer = json.dumps(self._about(path, body)).encode()
            writer.write(_HEAD % (b"application/json", b"content-length: %d" % len(answer)) + answer)

    def _about(self, path: str, body: bytes) -> dict[str, Any]:
        if path == "/tokenize":
            return {"tokens": self._model.encode(json.loads(body)["prompt"])}
        if path == "/version":
            return {"version": "0.35.0"}
        return {"data": [{"id": "m", "max_model_len": CONTEXT}]}
