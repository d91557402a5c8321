"""Runs a coding agent once, without a terminal."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache


@dataclass
class Outcome:
    status: int
    events: list
    stderr: str


@cache
def connect(client, url):
    """What `descant connect` prints for the server at `url`."""
    command = [sys.executable, "-m", "descant", "connect", client, "--url", url]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout


def run_agent(command, folder, **environment):
    """`command` must make the agent print a line of JSON for each event."""
    environment = os.environ | environment | {"PWD": str(folder)}
    ended = subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
    )
    print(ended.stdout, ended.stderr)  # pytest shows it when a test fails
    return Outcome(ended.returncode, [json.loads(line) for line in ended.stdout.splitlines()], ended.stderr)
