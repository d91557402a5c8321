import json
from pathlib import Path

import pytest

from tests.clients.programs import connect, run_agent
from tests.clients.stage import ANSWER, ENGINE_FAILURE, QUESTION, REASONING

pytestmark = pytest.mark.clients

PACKAGES = {"chat": "@ai-sdk/openai-compatible", "responses": "@ai-sdk/openai", "messages": "@ai-sdk/anthropic"}
DISABLED = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE", "EXTERNAL_SKILLS")


@pytest.fixture(params=PACKAGES)
def opencode(request, tmp_path, tmp_path_factory):
    """Runs opencode in `tmp_path`, on each API."""
    [program] = Path(__file__).parent.glob("node_modules/opencode-linux-*/bin/opencode")
    environment = {f"OPENCODE_DISABLE_{feature}": "1" for feature in DISABLED}
    environment |= {"npm_config_offline": "true", "XDG_CACHE_HOME": str(tmp_path_factory.getbasetemp() / "cache")}

    def run(stage):
        config = json.loads(connect("opencode", stage.url))
        config["provider"]["descant"]["npm"] = PACKAGES[request.param]
        (tmp_path / "opencode.json").write_text(json.dumps(config | {"share": "disabled", "snapshot": False}))
        command = [program, "run", "--pure", "--format", "json", "--thinking", "--title", "A test", QUESTION]
        return run_agent(command, tmp_path, **environment)

    return run


def texts(outcome, kind):
    return [event["part"]["text"] for event in outcome.events if event["type"] == kind]


def test_tool_loop(stage, opencode, tmp_path):
    stage.play_tool_loop("bash", {"command": 'echo "sleet on day $((6 * 7))" | tee -a runs', "timeout": 30000})
    outcome = opencode(stage)
    assert (outcome.status, texts(outcome, "text")[-1]) == (0, ANSWER)
    assert (tmp_path / "runs").read_text() == "sleet on day 42\n"
    assert texts(outcome, "reasoning")[0] == REASONING
    stage.check_second_prompt("sleet on day 42")


@pytest.mark.parametrize("opencode", ["chat", "responses"], indirect=True)
def test_retries_after_half_an_answer(stages, opencode):
    stage = stages()
    stage.play_until(stage.answering(), "and sleet", then=stage.answering())
    outcome = opencode(stage)
    assert (outcome.status, texts(outcome, "text")[-1], len(stage.prompts)) == (0, ANSWER, 2)


@pytest.mark.parametrize("opencode", ["messages"], indirect=True)
def test_reports_half_an_answer_on_messages(stages, opencode):
    """It does not retry a stream that ends in Anthropic's `api_error`."""
    stage = stages()
    stage.play_until(stage.answering(), "and sleet")
    outcome = opencode(stage)
    assert (outcome.status, texts(outcome, "text")) == (1, [])
    assert ENGINE_FAILURE in json.dumps(outcome.events[-1]["error"])


def test_compacts_on_context_overflow(stages, opencode):
    """The tool's output does not fit, so opencode asks for a summary and goes on from that."""
    stage, summary = stages(context_length=12000), "So far, we have counted."
    stage.play(stage.calling("bash", {"command": "seq -s ' ' 6000"}), stage.answering(summary), stage.answering())
    assert texts(opencode(stage), "text")[-1] == ANSWER
    assert [summary in prompt for prompt in stage.prompts] == [False, False, True]
