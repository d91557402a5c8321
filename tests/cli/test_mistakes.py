"""A user's mistake gets one clear line."""

import pytest

from descant.cli.app import app
from tests.support.command import descant


@pytest.mark.parametrize("command", [command.callback.__name__ for command in app.registered_commands])
def test_every_command_has_help(command):
    result = descant(command, "--help")
    assert result.status == 0
    assert f"descant {command}" in result.out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("parse --format hermez", "hermes"),
        ("parse --format hermes absent.txt", "cannot read absent.txt"),
        ("parse --format absent.toml", "cannot read absent.toml"),
        ("serve --engine vllm", "name the model"),
        ("serve --host 192.0.2.1", "--api-key"),
        ("serve --api-key=", "--api-key"),
        ("serve --seal-key short", "--seal-key"),
        ("serve --workers 2", "--engine llamacpp"),
        ("serve --max-tools 0", "--max-tools"),
        ("serve --engine replay --batch-size 8-1", "--batch-size"),
        ("serve ./absent --port 0", "absent"),
        ("demo --model ./absent", "absent"),
    ],
)
def test_a_mistake_names_its_cause(arguments, cause, monkeypatch):
    monkeypatch.setattr("descant.cli.serve.log_to_stderr", lambda level: None)
    monkeypatch.setattr("descant.cli.demo.log_to_stderr", lambda level: None)
    result = descant(*arguments.split())
    assert (result.status, result.out.count("Traceback")) == (1, 0)
    assert result.err.startswith("descant: ")
    assert cause in result.err
