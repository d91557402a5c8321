import json
import logging
import sys
from pathlib import Path

import pytest

from tests.clients.programs import connect, run_agent
from tests.clients.stage import ANSWER, ENGINE_FAILURE, QUESTION, REASONING
from tests.support.server import wait_for

pytestmark = pytest.mark.clients

PROVIDER = "model_providers.descant"
SETTINGS = {
    "check_for_update_on_startup": False,
    "analytics.enabled": False,
    "feedback.enabled": False,
    "features.plugins": False,
    "features.apps": False,
    "sandbox_mode": "workspace-write",
    f"{PROVIDER}.stream_max_retries": 0,
}
BEFORE = 'def greet():\n    return "hello"\n'
AFTER = 'def greet():\n    return "hei\\n" + "på deg 👋"\n'
PATCH = """\
*** Begin Patch
*** Update File: greet.py
@@ def greet():
-    return "hello"
+    return "hei\\n" + "på deg 👋"
*** End Patch
"""


class Codex:
    def __init__(self, folder):
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir()
        self.project.mkdir()

    def run(self, stage, settings=None, *, resume=False):
        config, catalog = connect("codex", stage.url).split("# ~/.codex/models.json")
        (self.home / "config.toml").write_text(config)
        (self.home / "models.json").write_text(catalog)
        options = [f"--config={key}={json.dumps(value)}" for key, value in (SETTINGS | (settings or {})).items()]
        command = ["codex", *options, "exec", "--json", "--skip-git-repo-check", *["resume", "--last"] * resume]
        return run_agent([*command, QUESTION], self.project, CODEX_HOME=str(self.home))


@pytest.fixture
def codex(tmp_path):
    return Codex(tmp_path)


def items(outcome, kind):
    finished = (event["item"] for event in outcome.events if event["type"] == "item.completed")
    return [item for item in finished if item["type"] == kind]


def answer(outcome):
    assert (outcome.status, outcome.events[-1]["type"]) == (0, "turn.completed")
    return items(outcome, "agent_message")[-1]["text"]


def failure(outcome):
    assert (outcome.status, outcome.events[-1]["type"]) == (1, "turn.failed")
    return outcome.events[-1]["error"]["message"]


def test_edits_a_file_through_apply_patch(stage, codex):
    (codex.project / "greet.py").write_text(BEFORE)
    stage.play_tool_loop("apply_patch", {"input": PATCH})
    outcome = codex.run(stage)
    assert answer(outcome) == ANSWER
    assert (codex.project / "greet.py").read_text() == AFTER
    assert [change["status"] for change in items(outcome, "file_change")] == ["completed"]
    assert items(outcome, "reasoning")[0]["text"] == REASONING
    stage.check_second_prompt("M greet.py")


def test_runs_a_command_for_a_model_that_is_not_in_its_catalog(stage, codex):
    stage.play_tool_loop("exec_command", {"cmd": 'echo "sleet on day $((6 * 7))" | tee -a runs', "login": False})
    assert answer(codex.run(stage, {"model": "another"})) == ANSWER
    assert (codex.project / "runs").read_text() == "sleet on day 42\n"
    stage.check_second_prompt("sleet on day 42")


@pytest.mark.parametrize("format", ["harmony", "qwen3_xml"])
def test_searches_for_a_tool_and_keeps_the_cache_through_five_calls(stages, format, codex, tmp_path):
    stage = stages(format, history="auto")
    calls, arguments = tmp_path / "calls", {"postcode": "9008", "days": 3}
    server = {
        "command": sys.executable,
        "args": [str(Path(__file__).with_name("mcp_server.py")), str(calls)],
        "required": True,
        "default_tools_approval_mode": "approve",
    }
    commands = [stage.calling("exec_command", {"cmd": f"echo day $(({n} * 7))", "login": False}) for n in (1, 2, 3)]
    search = stage.calling("tool_search", {"query": "weather forecast"})
    stage.play(search, stage.calling("mcp__weather__forecast", arguments), *commands, stage.answering())
    assert answer(codex.run(stage, {f"mcp_servers.weather.{key}": value for key, value in server.items()})) == ANSWER
    assert ["postcode" in prompt for prompt in stage.prompts[:2]] == [False, True]
    assert [json.loads(line) for line in calls.read_text().splitlines()] == [arguments]
    assert all(result in stage.prompts[-1] for result in ("sleet until Tuesday", "day 7", "day 14", "day 21"))
    stage.check_each_prompt_extends_the_last(6)


def test_resumes_a_thread(stage, codex):
    stage.play(stage.answering(), stage.answering("As I said."))
    assert answer(codex.run(stage)) == ANSWER
    assert answer(codex.run(stage, resume=True)) == "As I said."
    assert [prompt.count(ANSWER) for prompt in stage.prompts] == [0, 1]


def test_runs_a_command_over_a_websocket(stages, codex, caplog):
    def requests():
        lines = [json.loads(line.message) for line in caplog.records if line.name == "descant.requests"]
        return [(line["method"], line["status"]) for line in lines if line["route"] == "/v1/responses"]

    caplog.set_level(logging.INFO, "descant.requests")
    stage = stages()
    stage.play_tool_loop("exec_command", {"cmd": 'echo "sleet on day $((6 * 7))"', "login": False})
    assert answer(codex.run(stage, {f"{PROVIDER}.supports_websockets": True})) == ANSWER
    stage.check_second_prompt("sleet on day 42")
    wait_for(lambda: len(requests()) >= 4)
    assert requests() == [("GET", 101), *[("WEBSOCKET", 200)] * 3]  # a warm-up, and the two turns


def test_heartbeats_keep_the_idle_timer_quiet(stages, codex):
    def run_with_slow_engine(heartbeat):
        stage = stages(heartbeat=heartbeat)
        stage.play(stage.answering(), batch_size="all", delay=4)
        return codex.run(stage, {f"{PROVIDER}.stream_idle_timeout_ms": 2000})

    assert answer(run_with_slow_engine(heartbeat=0.2)) == ANSWER
    assert "idle timeout" in failure(run_with_slow_engine(heartbeat=60))


def test_a_failure_inside_a_patch_changes_no_file(stages, codex):
    (codex.project / "greet.py").write_text(BEFORE)
    stage = stages()
    stage.play_until(stage.calling("apply_patch", {"input": PATCH}), '"}')  # the patch itself is all there
    assert ENGINE_FAILURE in failure(codex.run(stage))
    assert (codex.project / "greet.py").read_text() == BEFORE


def test_half_an_answer_is_not_taken_for_success(stages, codex):
    stage = stages()
    stage.play_until(stage.answering(), "and sleet")
    assert ENGINE_FAILURE in failure(codex.run(stage))


def test_context_overflow_is_recognised(stages, codex):
    assert "ran out of room in the model's context window" in failure(codex.run(stages(context_length=32)))
