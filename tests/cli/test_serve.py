"""`descant serve` takes its flags and its variables from the declared options."""

import re
from pathlib import Path

import pytest

import descant as package
from descant.config import flag
from descant.engines import EngineOptions
from descant.errors import SetupError
from descant.server import Policy
from tests.support.command import descant


@pytest.fixture
def started(monkeypatch):
    """What the command hands to the server, which does not run."""
    arguments = []
    monkeypatch.setattr("descant.cli.serve.log_to_stderr", lambda level: None)
    monkeypatch.setattr(
        "descant.server.hosting.process.serve_until_signal", lambda *given, **_: arguments.extend(given)
    )
    return arguments


def test_flags_and_variables_reach_their_fields(started, monkeypatch):
    monkeypatch.setenv("DESCANT_API_KEY", "one,two")
    monkeypatch.setenv("DESCANT_ENGINE_API_KEY", "theirs")
    monkeypatch.setenv("DESCANT_STRICT_TOOLS", "true")
    flags = "--history-mb 2 --cors-origin http://a/ --batch-size 2-3 --max-tools 7 --top-k 5 --tokenizer a/b"
    assert descant("serve", *flags.split()).status == 0
    read_plan, workers, _ = started
    plan = read_plan()
    settings, load = plan.settings, plan.models[0].load
    assert (settings.api_keys, settings.cors_origins, settings.limits.max_tools) == (("one", "two"), ("http://a",), 7)
    assert settings.policy == Policy(history_bytes=2 << 20, strict_tools=True, top_k=5)
    assert EngineOptions(api_key="theirs", batch_size=range(2, 4)) in load.args
    assert (load.args[2].tokenizer, workers) == ("a/b", 1)


def test_help_shows_no_python_types():
    _, _, options = descant("serve", "--help").out.partition("--format")
    assert "--drain-timeout" in options
    assert not re.search(r"<(bool|int|float|str)|x[<>]=", options)


@pytest.mark.parametrize(
    ("flag", "value", "cause"), [("--port", 70000, "at most 65535"), ("--workers", 0, "at least 1")]
)
def test_a_number_out_of_range_is_a_usage_error(started, flag, value, cause):
    result = descant("serve", flag, value)
    assert result.status == 2
    assert flag in result.err
    assert cause in result.err


def test_every_option_that_a_message_names_exists():
    sources = (path.read_text() for path in Path(package.__file__).parent.rglob("*.py"))
    named = {name for source in sources for name in re.findall(r"""\bflag\(["'](\w+)["']\)""", source)}
    assert len(named) > 10
    assert all(flag(name).startswith("--") for name in named)


@pytest.mark.parametrize(
    ("struct", "field", "value", "message"),
    [(EngineOptions, "threads", 1.5, "threads: Expected `int"), (Policy, "top_p", 1.5, "--top-p: expected a number")],
)
def test_a_value_of_the_wrong_kind_is_refused(struct, field, value, message):
    with pytest.raises(SetupError, match=message):
        struct(**{field: value})
