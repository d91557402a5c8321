import json
import os
import re
import subprocess
import sys


def test_a_real_model_calls_the_tool_and_answers(tmp_path):
    command = [sys.executable, "-m", "descant", "demo", "--model", "HuggingFaceTB/SmolLM2-135M-Instruct"]
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    shown = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    assert shown.returncode == 0, shown.stderr
    arguments, result = re.search(
        r"^call +multiply (\{.*?\})\nresult +(-?\d+)\nanswer +\S", shown.stdout, re.M | re.S
    ).groups()
    factors = json.loads(arguments)
    assert int(result) == factors["a"] * factors["b"]
    assert "descant serve" in shown.stdout
