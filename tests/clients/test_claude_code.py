import logging
from pathlib import Path

import pytest

from tests.clients.programs import connect, run_agent
from tests.clients.stage import ANSWER, QUESTION, REASONING

pytestmark = pytest.mark.clients

QUIET = {"DISABLE_TELEMETRY": "1", "DISABLE_ERROR_REPORTING": "1", "DISABLE_AUTOUPDATER": "1"}


def claude(stage, folder):
    """Runs Claude Code in a shell that has the settings which `descant connect` prints, and gives its answer."""
    [program] = Path(__file__).parent.glob("node_modules/@anthropic-ai/claude-code-linux-*/claude")
    script = connect("claude-code", stage.url) + 'exec "$@"'
    arguments = ["--print", QUESTION, "--allowedTools", "Bash", "--output-format", "json"]
    outcome = run_agent(["sh", "-c", script, "sh", program, *arguments], folder, HOME=str(folder), **QUIET)
    assert outcome.status == 0
    return outcome.events[-1]["result"]


@pytest.mark.parametrize("format", ["harmony", "qwen3_xml"])
def test_searches_for_a_tool_and_keeps_the_cache_through_five_calls(stages, format, tmp_path, caplog):
    stage = stages(format, history="auto")
    search = stage.calling("ToolSearch", {"query": "select:NotebookEdit", "max_results": 1})
    commands = [stage.calling("Bash", {"command": f"expr {n} \\* 1111"}) for n in (1, 2, 3, 4)]
    stage.play(search, *commands, stage.answering())
    assert claude(stage, tmp_path) == ANSWER
    stage.check_each_prompt_extends_the_last(6)
    assert ["notebook_path" in prompt for prompt in stage.prompts[:2]] == [False, True]
    assert all(result in stage.prompts[-1] for result in ("2222", "3333", "4444"))
    assert stage.prompts[-1].count(REASONING) == 5
    assert "billing-header" not in stage.prompts[0]
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []
