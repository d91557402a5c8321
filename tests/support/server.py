"""Real servers on loopback, in front of an engine whose script a test can change."""

import asyncio
import http.client
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import urlsplit

import anthropic
import openai

from descant import Model
from descant.check import read_reply, read_stream
from descant.server import serving
from descant.testing import ReplayEngine
from tests.support import templates, vocabularies

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
APIS = tuple(PATHS)
BATCH_SIZES = (*range(1, 9), range(1, 9), "all")
SEAL_KEY = "a key for tests, and no secret"

WEATHER = {
    "name": "get_weather",
    "description": "Look up the weather.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}

_FOLDERS = {
    "harmony": (vocabularies.harmony_folder, None),
    "hermes": (vocabularies.qwen_folder, templates.HERMES),
    "qwen3_xml": (vocabularies.qwen_folder, templates.QWEN_XML),
    "json_array": (vocabularies.smollm2_folder, None),
}


@cache
def folder_of(format):
    """A model folder with a real vocabulary. The prompt of `qwen3_xml` opens reasoning."""
    base, template = _FOLDERS[format]
    if template is None:
        return base()

    def build(folder):
        with tempfile.TemporaryDirectory() as scratch:
            for file in vocabularies.model_folder(Path(scratch), template, base=base).iterdir():
                (folder / file.name).write_bytes(file.read_bytes())

    return vocabularies.built_once(f"{format}-{zlib.crc32(template.encode())}", build)


@cache
def model_of(format):
    return Model.load(folder_of(format))


def request_for(api, text="Weather in Oslo?", /, tools=(WEATHER,), **fields):
    """The same small request in each API's shape. `max_tokens` is respelled too; other fields go in as they are."""
    if api == "responses":
        limit = {"max_output_tokens": fields.pop("max_tokens")} if "max_tokens" in fields else {}
        return {"model": "m", "input": text, "tools": [{"type": "function"} | tool for tool in tools]} | limit | fields
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    if api == "chat":
        return body | {"tools": [{"type": "function", "function": tool} for tool in tools]} | fields
    renamed = [{"input_schema" if key == "parameters" else key: value for key, value in t.items()} for t in tools]
    return body | {"max_tokens": 4096, "tools": renamed} | fields


@dataclass
class Answer:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def events(self):
        lines = (line.removeprefix(b"data: ") for line in self.body.split(b"\n") if line.startswith(b"data: "))
        return [json.loads(line) for line in lines if line != b"[DONE]"]


class Client:
    """Ways to talk to the server at `url`."""

    def __init__(self, url, key="none"):
        self.url, self.key = url, key

    @cached_property
    def openai(self):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.key, max_retries=0, timeout=60)

    @cached_property
    def anthropic(self):
        return anthropic.Anthropic(base_url=self.url, api_key=self.key, max_retries=0, timeout=60)

    @contextmanager
    def open(self, method, path, body=None, headers=()):
        """The response, unread. Leaving the block disconnects."""
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=60)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            connection.request(method, path, data, {"authorization": f"Bearer {self.key}"} | dict(headers))
            with connection.getresponse() as response:
                yield response
        finally:
            connection.close()

    def send(self, method, path, body=None, headers=()):
        with self.open(method, path, body, headers) as response:
            return Answer(response.status, dict(response.headers), response.read())

    def post(self, api, body, headers=()):
        return self.send("POST", PATHS[api], body, headers)

    def read(self, api, body, *, stream=True):
        """What a client makes of the reply, which must break no rule of its protocol."""
        answer = self.post(api, body | {"stream": stream})
        assert answer.status == 200, answer.body
        reading = (read_stream if stream else read_reply)(api, answer.body)
        assert not reading.faults, reading.faults
        return reading


class Site(Client):
    """A server in this process. It is its own engine, and hands each request to the latest script."""

    ready = True

    def __init__(self, model, context_length=None):
        super().__init__(url="")
        self.model, self.context_length = model, context_length
        self.engine = ReplayEngine([""], context_length=context_length)

    def play(self, *turns, **options):
        """The model's next turns, as raw text. `options` are ReplayEngine's."""
        engine = ReplayEngine(turns, context_length=self.context_length, **options)
        asyncio.run(engine.start(self.model.tokens, self.model.encode))
        self.engine = engine
        return self

    @property
    def prompts(self):
        """The text of each prompt since `play`."""
        return [self.model.tokens.decode(request.prompt_ids) for request in self.engine.requests]

    async def start(self, tokens, encode):
        return await self.engine.start(tokens, encode)

    def generate(self, request):
        return self.engine.generate(request)

    async def close(self):
        pass


def settings_for_tests(**settings):
    return {"seal_keys": (SEAL_KEY,)} | settings


@contextmanager
def site_of(format, *, context_length=None, **settings):
    site = Site(model_of(format), context_length)
    with serving(site.model, site, **settings_for_tests(**settings)) as site.url:
        yield site


class ServerProcess(Client):
    """`descant serve` as its own process. `log` grows as it writes."""

    def __init__(self, arguments, environment):
        super().__init__(url="")
        command = [sys.executable, "-m", "descant", "serve", *map(str, arguments)]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | environment)
        self.log = []
        self._reader = threading.Thread(target=lambda: [self.log.append(line) for line in self.process.stderr])
        self._reader.start()

    def wait_until_serving(self):
        def announced():
            assert self._reader.is_alive(), "".join(self.log)
            return re.search(r"serving on (\S+)/v1", "".join(self.log))

        self.url = wait_for(announced, 180)[1]

    def stop(self, number=signal.SIGTERM):
        """Gives the exit status."""
        self.process.send_signal(number)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
            self._reader.join(10)


@contextmanager
def server_process(*arguments, **environment):
    """On a free port, with a state folder of its own unless XDG_STATE_HOME is given."""
    with tempfile.TemporaryDirectory() as state:
        server = ServerProcess(arguments, {"DESCANT_PORT": "0", "XDG_STATE_HOME": state} | environment)
        try:
            server.wait_until_serving()
            yield server
        finally:
            server.stop()


def wait_for(condition, seconds=20):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value
