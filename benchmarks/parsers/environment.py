"""The peers' own environment. Descant is measured in it too, straight from the source tree."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.vocabularies import harmony_folder, smollm2_folder

ROOT = Path(__file__).parents[2]
VENV = ROOT / ".venv-peers"
REQUIREMENTS = ROOT / "benchmarks" / "peers-requirements.txt"
# vLLM needs a fork of openai-harmony that has the same import name, so the original lives apart.
HARMONY = "openai-harmony==0.0.8"
HARMONY_FOLDER = VENV / "upstream"


def install() -> None:
    stamp, wanted = VENV / "installed.txt", REQUIREMENTS.read_text() + HARMONY
    if stamp.is_file() and stamp.read_text() == wanted:
        return
    print(f"Installing the peers into {VENV}; this takes some minutes.", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
    pip = [VENV / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--requirement", REQUIREMENTS], check=True)
    subprocess.run([*pip, "--upgrade", "--target", HARMONY_FOLDER, HARMONY], check=True)
    stamp.write_text(wanted)


def run(*arguments: str, capture: bool = False) -> str:
    install()
    smollm2_folder()
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)]),
        "TIKTOKEN_ENCODINGS_BASE": str(harmony_folder()),
        "HF_HUB_OFFLINE": "1",  # the vocabularies have just been fetched, and the peers need nothing else
        "DO_NOT_TRACK": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_LOGGING_LEVEL": "CRITICAL",
        "TOKENIZERS_PARALLELISM": "false",
    }
    command, output = [VENV / "bin" / "python", *arguments], subprocess.PIPE if capture else None
    return subprocess.run(command, cwd=ROOT, env=variables, check=True, stdout=output, text=True).stdout
