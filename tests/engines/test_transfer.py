"""The HTTP client, against servers that write exactly the bytes they are given. On both event loops."""

import asyncio
import datetime
import gc
import os
import socket
import ssl
import time
import weakref
from contextlib import asynccontextmanager, closing, suppress

import pytest
import uvloop
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from descant.engines.http import spares
from descant.engines.http.client import Client
from descant.engines.http.failures import StalledError, UnavailableError
from descant.errors import SetupError

pytestmark = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


@asynccontextmanager
async def serving(*parts, tls=None):
    """Yields the port, and a list of the heads of requests that grows by a None once a response is written."""
    heard = []

    async def answer(reader, writer):
        with closing(writer), suppress(OSError):
            heard.append(await reader.readuntil(b"\r\n\r\n"))
            for part in parts:
                if part is None:
                    await reader.read()
                else:
                    writer.write(part)
                    await writer.drain()
                    await asyncio.sleep(0)
            heard.append(None)

    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls) as server:
        yield server.sockets[0].getsockname()[1], heard


async def fetch(*parts):
    async with serving(*parts) as (port, _):
        return await Client(f"http://127.0.0.1:{port}", None).ask("/", list)


@pytest.mark.parametrize(
    "response",
    [
        OK + b"Content-Length: 3\r\n\r\n[1]",
        CHUNKED + b"1\r\n[\r\n2;note\r\n1]\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\n[1]",
        b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"Content-Length: 3\r\n\r\n[1]",
    ],
)
def test_every_framing_is_read_however_it_is_cut(run, response):
    assert run(fetch(response)) == run(fetch(*(bytes([byte]) for byte in response))) == [1]


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (b"", "broke"),
        (OK, "broke"),
        (OK + b"Content-Length: 9\r\n\r\n[1]", "broke"),
        (CHUNKED + b"3\r\n[1]\r\n", "broke"),
        (CHUNKED + b"3\r\n[1]\r\nnonsense\r\n", "not HTTP"),
        (b"SSH-2.0-OpenSSH\r\n", "not HTTP"),
    ],
)
def test_half_a_response_is_never_taken_for_a_whole(run, response, message):
    with pytest.raises(UnavailableError, match=message):
        run(fetch(response))


def test_a_redirect_is_not_followed(run):
    with pytest.raises(SetupError, match="HTTP 307"):
        run(fetch(b"HTTP/1.1 307 Temporary Redirect\r\nLocation: /elsewhere\r\n\r\n"))


def test_a_path_in_the_url_and_the_key_are_sent(run):
    async def scenario():
        async with serving(OK + b"\r\n[]") as (port, heard):
            await Client(f" HTTP://127.0.0.1:{port}/my engine/v1/", "key").ask("/props", list)
        assert heard[0].startswith(f"GET /my%20engine/props HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n".encode())
        assert b"\r\nAuthorization: Bearer key\r\n" in heard[0]

    run(scenario())


def test_what_a_slow_caller_has_not_read_stays_with_the_engine(run):
    async def scenario():
        async with serving(OK + b"\r\n", *[b"x" * 16384] * 2000) as (port, heard):
            with closing(await Client(f"http://127.0.0.1:{port}", None).send("/", None, 20)) as transfer:
                await asyncio.sleep(0.1)
                assert None not in heard
                first = await transfer.read()
                assert len(first) < 400_000
                assert len(first + await transfer.read_all(10**9)) == 16384 * 2000

    run(scenario())


def test_a_missed_deadline_leaves_no_connection(run):
    async def scenario():
        async with serving(CHUNKED, None) as (port, heard):
            files = len(os.listdir("/dev/fd"))  # noqa: PTH208
            transfer = await Client(f"http://127.0.0.1:{port}", None).send("/", None, 20, 0.01)
            transfer.allow(0.01)
            with pytest.raises(StalledError):
                await transfer.read()
            while None not in heard:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.01)
            assert len(os.listdir("/dev/fd")) <= files  # noqa: PTH208

    run(asyncio.wait_for(scenario(), 20))


def test_a_finished_transfer_is_freed_without_the_collector(run):
    async def scenario():
        async with serving(OK + b"Content-Length: 0\r\n\r\n") as (port, _):
            transfer = weakref.ref(await Client(f"http://127.0.0.1:{port}", None).send("/", None, 20))
            await asyncio.sleep(0.02)
            assert transfer() is None

    gc.disable()
    try:
        run(scenario())
    finally:
        gc.enable()


def self_signed(path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path.write_bytes(certificate.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


def test_https_needs_a_trusted_certificate_for_that_host(run, tmp_path, monkeypatch):
    async def scenario():
        async with serving(OK + b"Content-Length: 3\r\n\r\n[1]", tls=self_signed(tmp_path / "pem")) as (port, _):
            with pytest.raises(SetupError, match=r"no secure connection.*self.signed"):
                await Client(f"https://localhost:{port}", None).ask("/", list)
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "pem"))
            assert await Client(f"https://localhost:{port}", None).ask("/", list) == [1]
            with pytest.raises(SetupError, match="mismatch"):
                await Client(f"https://127.0.0.1:{port}", None).ask("/", list)

    run(scenario())


@pytest.mark.parametrize("ending", [b"0\r\n\r\n", b""], ids=["whole", "cut"])
def test_a_tls_engine_may_close_without_notice_before_a_slow_caller_has_read_all(run, tmp_path, monkeypatch, ending):
    chunks = 25
    tls = self_signed(tmp_path / "pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "pem"))

    def answer(listener):
        with tls.wrap_socket(listener.accept()[0], server_side=True) as connection:  # closing sends no close_notify
            connection.recv(4096)
            connection.sendall(CHUNKED)
            for _ in range(chunks):
                connection.sendall(b"1000\r\n%b\r\n" % (b"x" * 0x1000))
                time.sleep(0.001)
            connection.sendall(ending)

    async def scenario():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            answering = asyncio.create_task(asyncio.to_thread(answer, listener))
            client = Client(f"https://localhost:{listener.getsockname()[1]}", None)
            with closing(await client.send("/", None, 20)) as transfer:
                await answering
                await asyncio.sleep(0.02)
                return await transfer.read_all(10**9)

    if ending:
        assert run(scenario()) == b"x" * 0x1000 * chunks
    else:
        with pytest.raises(UnavailableError, match="broke"):
            run(scenario())


@asynccontextmanager
async def keeping_alive(*responses):
    """Answers each request with the next response, or hangs up for None. Yields a client and each request's port."""
    waiting, ports = list(responses), []

    async def answer(reader, writer):
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            while await reader.readuntil(b"\r\n\r\n"):
                ports.append(writer.get_extra_info("peername")[1])
                parts = waiting.pop(0)
                if parts is None:
                    return
                for part in parts:
                    writer.write(part)
                    await asyncio.sleep(0.02)

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        client = Client(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", None)
        yield client, ports
        client.close()


ONE, TWO, END = CHUNKED + b"3\r\none\r\n", CHUNKED + b"3\r\ntwo\r\n", b"0\r\n\r\n"


@pytest.mark.parametrize(
    ("responses", "leave", "connections"),
    [
        ([[ONE + END], [TWO + END]], "close", [0, 0]),
        ([[ONE, b"6\r\n[DONE]\r\n", END], [TWO + END]], "let_end", [0, 0]),
        ([[ONE, END], [TWO + END]], "close", [0, 1]),
        ([[ONE], [TWO + END]], "let_end", [0, 1]),
        ([[ONE + END, ONE + END], [TWO + END]], "close", [0, 1]),
        ([[ONE + END + TWO + END], [TWO + END]], "close", [0, 1]),
        ([[OK + b"Connection: close\r\nContent-Length: 3\r\n\r\none"], [TWO + END]], "close", [0, 1]),
        ([[ONE + END], None, [TWO + END]], "close", [0, 0, 1]),
    ],
    ids=[
        "whole",
        "late end",
        "broken off",
        "no end",
        "unasked answer",
        "two at once",
        "refused",
        "closed as it is taken",
    ],
)
def test_a_connection_is_used_again_only_after_a_whole_response(run, responses, leave, connections):
    async def scenario():
        async with keeping_alive(*responses) as (client, ports):
            first = await client.send("/", None, 5, keep_alive=True)
            assert await first.read() == b"one"
            getattr(first, leave)()
            await asyncio.sleep(0.15)
            second = await client.send("/", None, 5, keep_alive=True)
            assert await second.read_all(100) == b"two"
            return [list(dict.fromkeys(ports)).index(port) for port in ports]

    assert run(scenario()) == connections


def test_an_old_connection_is_not_kept(run, monkeypatch):
    monkeypatch.setattr(spares, "_OLDEST_SECONDS", 0.1)

    async def scenario():
        async with keeping_alive(*[[ONE + END]] * 3) as (client, ports):
            for pause in (0.15, 0, 0):
                await (await client.send("/", None, 5, keep_alive=True)).read_all(100)
                await asyncio.sleep(pause)
            return ports

    _, second, third = run(scenario())
    assert second != third
