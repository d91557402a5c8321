"""BFCL's own environment. It pins old releases of libraries that Descant needs too."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
VENV = HERE.parents[1] / ".venv-bfcl"
PYTHON = VENV / "bin" / "python"


def install():
    requirements, stamp = HERE / "requirements.txt", VENV / "installed.txt"
    if stamp.is_file() and stamp.read_text() == requirements.read_text():
        return
    print(f"Installing BFCL into {VENV}.", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "--no-deps", "--requirement", requirements], check=True)
    stamp.write_text(requirements.read_text())


def ask(function, *arguments):
    """Call a function of official.py."""
    install()
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(
            [PYTHON, HERE / "official.py", function],
            input=json.dumps(arguments).encode(),
            stdout=subprocess.PIPE,
            env=os.environ | {"BFCL_PROJECT_ROOT": scratch},
            check=True,
        )
    return json.loads(done.stdout)
