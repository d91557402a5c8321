"""A loopback server for all three APIs, with a scripted model, that can be broken on purpose."""

import asyncio
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from descant.check.run import check_endpoint
from tests.check.streams import APIS, REPLIES, Turn, error_body, events_of, frame

ROUTES = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "messages"}


@dataclass(frozen=True)
class Raw:
    """A reply as it goes on the wire. `length` is the Content-Length to claim, if not the true one."""

    body: bytes
    status: int = 200
    content_type: str = "text/event-stream"
    length: int | None = None


def as_json(value, status=200):
    return Raw(json.dumps(value).encode(), status, "application/json")


@dataclass(frozen=True)
class Asked:
    api: str
    body: dict

    @property
    def messages(self):
        return self.body.get("messages") or self.body.get("input")

    @property
    def limit(self):
        return next(value for key, value in self.body.items() if key.startswith("max_"))

    @property
    def forced(self):
        return self.body["tool_choice"] not in ("auto", {"type": "auto"})

    def error(self, status, message):
        return as_json(error_body(self.api, message), status)


def intended(asked):
    """What a perfect model would write, given no limit."""
    prompt = asked.messages[0]["content"]
    if len(asked.messages) > 1 and not asked.forced:
        return Turn(text="It is 17 degrees." if "17" in json.dumps(asked.messages[-1]) else "I got no result.")
    if prompt.startswith("Save a note"):
        calls = [("save_note", {"text": prompt.partition("\n")[2]})]
    elif prompt.startswith("Place"):
        calls = [("place_order", json.loads(prompt.partition(": ")[2]))]
    else:
        name = "get_time" if "get_time" in json.dumps(asked.body["tool_choice"]) else "get_weather"
        calls = [(name, {"city": city}) for city in ("Oslo", "Lima")[: 1 + ("Lima" in prompt)]]
    calls = tuple((name, json.dumps(value, ensure_ascii=False)) for name, value in calls)
    return Turn("I need a tool.", calls=calls, id_prefix=f"call_{len(asked.messages)}_")


def limited(turn, limit):
    """The turn as far as the limit lets it get, at four characters a token, with ten for the start."""
    tokens = 10 + sum(len(arguments) for _, arguments in turn.calls) // 4
    if tokens <= limit:
        return replace(turn, tokens=tokens)
    name, arguments = turn.calls[0]
    return replace(turn, calls=((name, arguments[: (limit - 10) * 4]),), finish="length", tokens=limit)


def correct(asked):
    return limited(intended(asked), asked.limit)


@dataclass
class Server:
    """`answer` maps what was asked to a Turn, which is sent correctly, or to a Raw, or to None to hang up."""

    answer: object = correct
    apis: tuple = tuple(APIS)
    key: str | None = None
    models: tuple = ("m",)
    asked: list = field(default_factory=list)

    def reply(self, path, headers, body):
        api = ROUTES.get(path)
        if self.key and (headers["authorization"], headers["x-api-key"]) != (f"Bearer {self.key}", self.key):
            return as_json(error_body(api, "wrong key"), 401)
        if path == "/v1/models":
            return as_json({"data": [{"id": name} for name in self.models]})
        if api not in self.apis:
            return Raw(b"Not Found", 404, "text/plain")
        asked = Asked(api, json.loads(body))
        if asked.body["model"] != "m":
            return asked.error(404, "The model does not exist.")
        if not asked.messages:
            return asked.error(400, "there are no messages")
        self.asked.append(asked)
        answer = self.answer(asked)
        if not isinstance(answer, Turn):
            return answer
        return Raw(frame(events_of(api, answer))) if asked.body.get("stream") else as_json(REPLIES[api](answer))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.server.script.reply(
            self.path, self.headers, self.rfile.read(int(self.headers["content-length"] or 0))
        )
        if raw is not None:
            self.send_response(raw.status)
            self.send_header("content-type", raw.content_type)
            self.send_header("content-length", str(raw.length or len(raw.body)))
            self.end_headers()
            self.wfile.write(raw.body)

    do_GET = do_POST

    def log_message(self, *args):
        pass


@contextmanager
def serving(script):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.script = script
        thread = threading.Thread(target=server.serve_forever, args=(0.002,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def run_probe(api, probe, answer, **options):
    options = {"timeout": 30, "max_tokens": 500, **options}
    with serving(Server(answer)) as url:
        [result] = asyncio.run(check_endpoint(url, apis=[api], probes=[probe], **options)).results
    return result


def rules(findings):
    return {finding.rule for finding in findings}
