import json
import subprocess
import tomllib

import pytest

from tests.support.command import descant
from tests.support.server import model_of, site_of


@pytest.fixture(scope="module")
def site():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_of("hermes"), "name", "it's $(a) model")
        with site_of("hermes", context_length=20000, api_keys=("a-secret",)) as site:
            yield site


def settings(client, site):
    printed = descant("connect", client, "--url", f"{site.url}/v1/", "--api-key", "a-secret")
    assert printed.status == 0
    assert "a-secret" not in printed.out + printed.err
    return printed.out


def test_claude_code_gets_variables_that_a_shell_reads(site):
    show = "printenv ANTHROPIC_BASE_URL ANTHROPIC_MODEL CLAUDE_CODE_MAX_CONTEXT_TOKENS ANTHROPIC_AUTH_TOKEN"
    script = f"DESCANT_API_KEY=key\n{settings('claude-code', site)}{show}"
    values = subprocess.check_output(["sh", "-c", script], text=True).splitlines()
    assert values == [site.url, "it's $(a) model", "20000", "key"]


def test_codex_gets_a_catalog_with_the_real_context_length(site):
    config, catalog = settings("codex", site).split("# ~/.codex/models.json")
    [model] = json.loads(catalog)["models"]
    assert (model["slug"], model["context_window"]) == (tomllib.loads(config)["model"], 20000)
    assert tomllib.loads(config)["model_providers"]["descant"]["env_key"] == "DESCANT_API_KEY"


def test_opencode_leaves_most_of_the_context_to_the_conversation(site):
    [model] = json.loads(settings("opencode", site))["provider"]["descant"]["models"].values()
    assert model["limit"] == {"context": 20000, "output": 5000}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ((), "needs its key"),
        (("--api-key", "a-secret", "--model", "other"), "not 'other'"),
        (("--url", "localhost"), "--url looks like"),
    ],
)
def test_a_mistake_is_named(site, options, cause):
    printed = descant("connect", "codex", "--url", site.url, *options)
    assert (printed.status != 0, printed.out) == (True, "")
    assert cause in printed.err
