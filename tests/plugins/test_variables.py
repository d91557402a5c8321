from pathlib import Path

import pytest
import typer

from descant.cli.flags import filled
from descant.cli.serve import serve
from descant.config import Limits, ModelOptions, Policy, Settings
from descant.errors import SetupError
from descant.plugins.variables import from_variables

STRUCTS = (ModelOptions, Settings, Policy, Limits)
VARIABLES = {
    "DESCANT_FORMAT": "hermes",
    "DESCANT_CHAT_TEMPLATE": "chat.jinja",
    "DESCANT_STORE": "null",
    "DESCANT_RECORD": "",
    "DESCANT_RECORD_MB": "3",
    "DESCANT_SEAL_KEY": "a-first-secret-of-some-length,a-second-secret-of-some-length",
    "DESCANT_CORS_ORIGIN": "https://a.example/, https://b.example",
    "DESCANT_STRICT_TOOLS": "yes",
    "DESCANT_ALLOW_NO_KEY": "1",
    "DESCANT_CALL_CHECKS": "markup",
    "DESCANT_TEMPERATURE": "0.5",
    "DESCANT_THINKING_BUDGET": "0",
    "DESCANT_DRAIN_TIMEOUT": "4",
}


def test_variables_mean_what_they_mean_to_descant_serve(monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    app = typer.Typer()
    app.command()(serve)
    flags = typer.main.get_command(app).make_context("serve", [], auto_envvar_prefix="DESCANT").params
    flags["chat_template"] = Path(flags["chat_template"])  # Typer does this only as it calls the command
    assert [from_variables(struct) for struct in STRUCTS] == [filled(struct, flags) for struct in STRUCTS]


def test_the_variable_of_a_fixed_field_is_not_read(monkeypatch):
    monkeypatch.setenv("DESCANT_PORT", "tcp://10.0.0.1:80")
    assert from_variables(Settings, port=8001).port == 8001


@pytest.mark.parametrize(
    ("name", "value"),
    [("CALLS", "some"), ("LOOP_LIMIT", "0"), ("LOOP_LIMIT", "null"), ("TOP_K", "many"), ("STRICT_TOOLS", "maybe")],
)
def test_a_bad_value_is_refused_by_its_variable_s_name(monkeypatch, name, value):
    monkeypatch.setenv(f"DESCANT_{name}", value)
    with pytest.raises(SetupError, match=f"^DESCANT_{name}: "):
        from_variables(Policy)
