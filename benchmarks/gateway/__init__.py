"""Descant beside smg, a gateway written in Rust."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.peers import ROOT

PACKAGES = ROOT / ".venv-smg"
_REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def run() -> None:
    """Compare the two, in a Python that has smg's packages beside Descant's own."""
    _install()
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(PACKAGES)])}
    subprocess.run([sys.executable, "-m", "benchmarks.gateway.compare"], cwd=ROOT, env=variables, check=True)


def _install() -> None:
    stamp = PACKAGES / "installed.txt"
    wanted = _REQUIREMENTS.read_text()
    if stamp.is_file() and stamp.read_text() == wanted:
        return
    print(f"Installing smg into {PACKAGES}.", file=sys.stderr)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--only-binary", ":all:", "--upgrade"]
    subprocess.run([*pip, "--target", PACKAGES, "--requirement", _REQUIREMENTS], check=True)
    stamp.write_text(wanted)
