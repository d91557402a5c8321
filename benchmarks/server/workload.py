"""What clients ask, what the model answers, and the check that a client got just that."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from descant import Model
from descant.api import READERS, ApiName, Encoder, Options
from descant.api.body import read_body
from descant.check.rules import read_stream
from descant.config import Policy
from descant.engines import EngineInfo, ReplayEngine
from descant.formats import write_turn
from descant.runner import Job, Runner
from tests.support import templates
from tests.support.vocabularies import model_folder, qwen_folder

APIS: dict[ApiName, str] = {"chat": "Chat Completions", "responses": "Responses", "messages": "Messages"}
CONTEXT = 262_144
_OPTIONS = Options()


class Answer(NamedTuple):
    reasoning: str
    text: str
    file: str

    @property
    def calls(self) -> list[tuple[str, Any]]:
        return [("write_file", {"path": "a.py", "content": self.file})]

    def ids(self, model: Model) -> list[int]:
        output = write_turn(model.format, reasoning=self.reasoning, text=self.text, calls=self.calls)
        return model.encode(output.removeprefix("<think>\n") + "<|im_end|>")  # the prompt has opened reasoning

    def check(self, api: ApiName, stream: bytes) -> None:
        """By the rules of `descant check`, which share no code with the server."""
        reading = read_stream(api, stream)
        got = (reading.reasoning, reading.text, [(call.name, call.value) for call in reading.calls], reading.finish)
        if reading.faults or got != (self.reasoning, self.text, self.calls, "tool_calls"):
            raise AssertionError(f"a wrong {api} stream: {str(reading)[:2000]}\nExpected: {str(self)[:2000]}")


@contextmanager
def qwen() -> Iterator[Path]:
    """A model folder with Qwen3's vocabulary and a template that writes Qwen's XML calls."""
    with TemporaryDirectory() as scratch:
        yield model_folder(Path(scratch), templates.QWEN_XML, base=qwen_folder)


def runner_without_engine(model: Model) -> Runner:
    return Runner(model, ReplayEngine(["never played"]), EngineInfo("none", CONTEXT, None, frozenset()), Policy())


def prepared(runner: Runner, api: ApiName, body: bytes) -> tuple[Job, Encoder]:
    """What the server does with a request before it turns to the engine."""
    asked = READERS[api](read_body(body), _OPTIONS)
    return runner.prepare(asked.conversation), asked.encoder


def _tool(name: str, description: str, **types: str) -> dict[str, Any]:
    properties = {key: {"type": kind} for key, kind in types.items()}
    return {"name": name, "description": description, "parameters": {"type": "object", "properties": properties}}


_WRITE_FILE = _tool("write_file", "Create or replace a file.", path="string", content="string")
WRITE_FILE = {"type": "function", "function": _WRITE_FILE}
_TOOLS = [
    _tool("get_weather", "The forecast for a city.", city="string", days="integer"),
    _WRITE_FILE,
    _tool("search", "Search the web.", query="string", exact="boolean", tags="array"),
    _tool("get_time", "The time now."),
]


def request(api: ApiName, question: str) -> bytes:
    """A streamed request with one message and four tools."""
    messages = [{"role": "user", "content": question}]
    if api == "chat":
        body = {"messages": messages, "tools": [{"type": "function", "function": tool} for tool in _TOOLS]}
    elif api == "responses":
        body = {"input": messages, "tools": [{"type": "function"} | tool for tool in _TOOLS]}
    else:
        tools = [{"name": t["name"], "description": t["description"], "input_schema": t["parameters"]} for t in _TOOLS]
        body = {"messages": messages, "tools": tools, "max_tokens": CONTEXT // 2}
    return json.dumps({"model": "m", "stream": True} | body).encode()
