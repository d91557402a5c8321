"""What proxies and HTTP libraries do to a request."""

import json
from http.client import HTTPResponse

import pytest

from tests.server.support import HELLO, connect, failure_in, head, raw_post, read_to_end
from tests.support.server import APIS, PATHS, request_for

CHAT, BODY = PATHS["chat"], json.dumps(request_for("chat")).encode()
H2C = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABkAARAAAAAAAIAAAAA")


def text_of_reply(connection):
    response = HTTPResponse(connection)
    response.begin()
    body = response.read()
    assert response.status == 200, body
    return json.loads(body)["choices"][0]["message"]["content"]


def chunked(data):
    return b"%x\r\n%b\r\n0\r\n\r\n" % (len(data), data)


def test_an_offer_to_upgrade_to_http2_is_ignored(site):
    """Java's HttpClient makes it on every plain connection."""
    with connect(site) as connection:
        connection.sendall(head(CHAT, len(BODY), *H2C) + BODY)
        assert text_of_reply(connection) == HELLO
        connection.sendall(head(CHAT, len(BODY), *H2C, "Expect: 100-continue"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert text_of_reply(connection) == HELLO
        connection.sendall(
            head(CHAT, 0, *H2C).replace(b"Content-Length: 0", b"Transfer-Encoding: chunked") + chunked(BODY)
        )
        assert text_of_reply(connection) == HELLO
        connection.sendall(head(CHAT, len(BODY), *H2C, "Connection: close") + BODY)
        assert HELLO.encode() in read_to_end(connection)


def test_a_websocket_handshake_without_its_key_is_refused(site):
    assert site.send("GET", "/v1/responses", headers={"connection": "Upgrade", "upgrade": "websocket"}).status == 400


def test_expect_100_continue_is_answered_or_refused_before_the_body(site):
    with connect(site) as connection:
        connection.sendall(head(CHAT, len(BODY), "Expect: 100-continue"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert text_of_reply(connection) == HELLO
        connection.sendall(head(CHAT, 1 << 40, "Expect: 100-continue"))
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_requests_may_follow_each_other_without_waiting(site):
    with connect(site) as connection:
        connection.sendall(
            raw_post(CHAT, request_for("chat")) * 2 + raw_post(CHAT, request_for("chat"), "Connection: close")
        )
        assert read_to_end(connection).count(HELLO.encode()) == 3


@pytest.mark.parametrize("api", APIS)
def test_a_body_in_an_unknown_encoding_gets_an_error_that_says_so(site, api):
    data = json.dumps(request_for(api)).encode()
    answer = site.post(api, data, {"content-encoding": "br"})
    assert (answer.status, answer.headers["accept-encoding"]) == (415, "gzip, zstd")
    assert "gzip" in failure_in(api, answer)
    assert site.post(api, data, {"content-encoding": "Identity"}).status == 200


@pytest.mark.parametrize("path", ["/health", "/metrics", "/v1/models", "/v1/models/a/b"])
def test_head_and_a_trailing_slash_work_wherever_get_does(site, path):
    assert site.send("GET", f"{path}/").status == 200
    answer = site.send("HEAD", path)
    assert (answer.status, answer.body) == (200, b"")


@pytest.mark.parametrize("api", APIS)
def test_a_post_may_have_a_trailing_slash_and_a_query(site, api):
    assert site.send("POST", f"{PATHS[api]}/?beta=true", request_for(api)).status == 200
    answer = site.send("GET", PATHS[api])
    assert (answer.status, answer.headers["allow"]) == (405, "POST")


@pytest.mark.parametrize(
    "start",
    [
        b"GET /v1/responses/%00%ff%ed%a0%80 HTTP/1.1",
        b"GET /v1/responses/a?stream=%ff&starting_after=1e99 HTTP/1.1",
        b"GET /v1/responses/a/input_items?limit=" + b"9" * 5000 + b" HTTP/1.1",
        b"GET /\xff HTTP/1.1",
        b"OPTIONS * HTTP/1.1",
        b"CONNECT localhost:1 HTTP/1.1\r\nUpgrade: h2c",
        b"POST /v1/messages HTTP/1.1\r\nContent-Length: " + b"0" * 5000 + b"1\r\nConnection: close\r\n\r\n{",
        b"PRI * HTTP/2.0\r\n\r\nSM",
        b"\x16\x03\x01\x02\x00",
    ],
    ids=lambda start: repr(start[:24]),
)
def test_an_odd_request_line_is_the_clients_error(site, start):
    with connect(site) as connection:
        connection.sendall(start + b"\r\nHost: localhost\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 4")


@pytest.mark.parametrize(("path", "anthropics"), [("chat/completions", False), ("responses", False), ("models", True)])
def test_anthropics_header_decides_the_shape_of_an_error_only_on_a_shared_route(site, path, anthropics):
    answer = site.send("POST", f"/v1/{path}", {}, headers={"anthropic-version": "2023-06-01"})
    assert ("type" in answer.json, "param" in answer.json["error"]) == (anthropics, not anthropics)
