"""What the tests of operations share. The model has a vocabulary of bytes, so that a server starts quickly."""

import json
import logging
import socket
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from descant.check import read_stream
from descant.check.rules import read_error
from descant.engines import EngineOptions, open_engine
from descant.server import serving
from tests.server.pipeline import model_in
from tests.support.fake_engines import FakeEngine
from tests.support.server import Client, Site, settings_for_tests

HELLO = "Hello there, friend."
CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'


@contextmanager
def small_site(format="hermes", context_length=None, **settings):
    site = Site(model_in(format), context_length)
    with serving(site.model, site, **settings_for_tests(**settings)) as site.url:
        yield site.play(HELLO)


def fake_engine(script=(HELLO,), format="hermes", kind="vllm", **settings):
    model = model_in(format)
    return FakeEngine(kind, model.tokens, model.encode, script, **settings)


class Front(Client):
    """A server in this process, in front of engines on real sockets."""

    def __init__(self, fakes, options):
        super().__init__(url="")
        self.fakes, self.fake = fakes, fakes[0]
        self.engine = open_engine(self.fake.kind, model="served", urls=[fake.url for fake in fakes], options=options)


@contextmanager
def front_of(*fakes, format="hermes", options=None, **settings):
    with ExitStack() as stack:
        front = Front([stack.enter_context(fake) for fake in fakes], options or EngineOptions())
        front.url = stack.enter_context(serving(model_in(format), front.engine, **settings_for_tests(**settings)))
        yield front


def address_of(client):
    parts = urlsplit(client.url)
    return parts.hostname, parts.port


def connect(client, receive_buffer=None):
    connection = socket.socket()
    if receive_buffer:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    connection.settimeout(30)
    connection.connect(address_of(client))
    return connection


def head(path, size, *lines, method="POST"):
    return "\r\n".join(
        [f"{method} {path} HTTP/1.1", "Host: localhost", f"Content-Length: {size}", *lines, "", ""]
    ).encode()


def raw_post(path, body, *lines):
    data = json.dumps(body).encode()
    return head(path, len(data), *lines) + data


def read_to_end(connection):
    """All that arrives before the server closes or resets the connection."""
    data = b""
    try:
        while piece := connection.recv(1 << 16):
            data += piece
    except ConnectionError:
        pass
    return data


def read_past(response, marker):
    """The lines of a stream up to the end of the first event that holds `marker`."""
    data = b""
    while not (marker in data and data.endswith(b"\n\n")):
        line = response.readline()
        assert line, data
        data += line
    return data


def failure_in(api, answer):
    """The message of a failure that the API's clients would see as one, by status or inside the stream."""
    reading = (read_stream if answer.status == 200 else read_error)(api, answer.body)
    assert not reading.faults, reading.faults
    assert answer.status != 200 or reading.finish == "error", answer.body
    assert answer.status != 500, answer.body
    return reading.error


def metrics_of(client):
    """A function that sums the samples of a name that have the given labels."""
    families = text_string_to_metric_families(client.send("GET", "/metrics").body.decode())
    samples = [sample for family in families for sample in family.samples]
    return lambda name, **labels: sum(
        sample.value
        for sample in samples
        if sample.name == f"descant_{name}" and labels.items() <= sample.labels.items()
    )


class Log(logging.Handler):
    """Everything that any library of the server logs, at any level."""

    def __init__(self):
        super().__init__()
        self.lines = []

    def emit(self, record):
        self.lines.append(self.format(record))

    @property
    def requests(self):
        return [json.loads(line) for line in self.lines if line.startswith("{")]

    def line_of(self, request_id):
        return next((line for line in self.requests if line["id"] == request_id), None)
