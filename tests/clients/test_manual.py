import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.clients.manual import example
from tests.clients.stage import ANSWER

pytestmark = pytest.mark.clients


@pytest.mark.parametrize("heading", ["OpenAI SDK", "Anthropic SDK", "OpenAI Agents SDK", "pydantic-ai", "LangChain"])
def test_python_example(stages, heading, capsys):
    stage = stages()
    stage.play(stage.answering())
    with ThreadPoolExecutor(1) as thread:  # `run_sync` leaves an event loop behind in its thread
        thread.submit(exec, example(heading, "python", stage.url), {}).result()
    assert capsys.readouterr().out == f"{ANSWER}\n"


def test_javascript_example(stages):
    stage = stages()
    stage.play(stage.answering())
    command = ["node", "--input-type=module", "--eval", example("AI SDK", "js", stage.url)]
    assert subprocess.check_output(command, cwd=Path(__file__).parent, text=True, timeout=60) == f"{ANSWER}\n"
