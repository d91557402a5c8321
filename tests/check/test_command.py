import json
import socket

import pytest
import typer
from typer.testing import CliRunner

from descant.check.endpoint import base_url
from descant.check.probes import PROBES
from descant.cli.check import check
from descant.errors import SetupError
from tests.check.server import Raw, Server, serving
from tests.check.streams import APIS, Turn

app = typer.Typer()
app.command()(check)


def invoke(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False, env={"COLUMNS": "200"})


def run(server, *options):
    with serving(server) as url:
        return invoke(url, *options)


def test_a_correct_server_passes_every_probe_on_every_api():
    outcome = run(Server(key="secret"), "--json", "--api-key", "secret")
    report = json.loads(outcome.stdout)
    assert (outcome.exit_code, report["version"], report["model"]) == (0, 1, "m")
    assert [(row["api"], row["probe"], row["verdict"], row["warnings"]) for row in report["results"]] == [
        (api, probe, "pass", []) for api in APIS for probe in PROBES
    ]
    assert "secret" not in outcome.output
    assert outcome.stderr.splitlines() == [f"{api}: {probe}" for api in APIS for probe in PROBES]


def test_a_fault_is_shown_with_its_evidence_and_fails_the_command():
    outcome = run(Server(lambda asked: Turn(text="[bold]Hello\x9b2J")), "--api", "chat")
    assert outcome.exit_code == 1
    assert "fault chat tool_choice_ignored: tool_choice requires a call" in outcome.stdout
    assert r'text "[bold]Hello\x9b2J"' in outcome.stdout
    assert "messages" not in outcome.stdout


def test_a_missing_route_is_absent_and_no_fault():
    outcome = run(Server(apis=("chat",)))
    assert outcome.exit_code == 0
    assert f"{len(PROBES)} pass, 2 absent" in outcome.stdout


def test_options_reach_the_requests():
    server = Server(models=("other",))
    run(server, "--api", "responses", "--api", "messages", "--model", "m", "--max-tokens", "777")
    assert {asked.api for asked in server.asked} == {"responses", "messages"}
    assert max(asked.limit for asked in server.asked) == 777


@pytest.mark.parametrize(
    ("server", "options", "message"),
    [
        (Server(apis=()), [], "has none of these routes"),
        (Server(apis=("chat",)), ["--api", "messages"], "has none of these routes: /messages"),
        (Server(key="secret"), [], "--api-key: .* needs a key"),
        (Server(key="secret"), ["--api-key", "wrong"], "--api-key: .* refused the key"),
        (Server(), ["--api-key", "a\nb"], "--api-key: .* cannot be sent"),
        (Server(models=()), [], "give --model"),
        (Server(), ["--model", "nope"], "--model: the server does not know 'nope'"),
        (Server(lambda asked: asked.error(400, "tools are off")), [], "nothing was tested"),
        (Server(lambda asked: Raw(b"", 503)), [], "nothing was tested"),
    ],
)
def test_a_mistake_names_its_cause(server, options, message):
    with pytest.raises(SetupError, match=message):
        run(server, *options)


def test_a_closed_port_is_an_error():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        with pytest.raises(SetupError, match="cannot reach"):
            invoke(f"http://127.0.0.1:{unlistening.getsockname()[1]}")


@pytest.mark.parametrize(
    ("path", "base"),
    [
        ("", "/v1"),
        ("/v1/", "/v1"),
        ("/v1/chat/completions", "/v1"),
        ("/proxy", "/proxy/v1"),
        ("/v1beta/openai", "/v1beta/openai"),
    ],
)
def test_the_url_may_have_a_version_or_not(path, base):
    assert base_url(f"http://localhost:1{path}") == f"http://localhost:1{base}"


@pytest.mark.parametrize("url", ["localhost:1", "ftp://localhost", "http://", "http://[", "http://a:b", "http://u:p@a"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(SetupError, match="URL: "):
        base_url(url)
