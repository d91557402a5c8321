"""The peers' own environment. Descant is measured in it too, straight from the source tree."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from tests.support.vocabularies import harmony_folder, qwen_folder, smollm2_folder

ROOT = Path(__file__).parents[1]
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
    pip = [VENV / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "--no-deps", "--requirement", REQUIREMENTS], check=True)
    # A CUDA build of torch cannot even be imported without its libraries.
    subprocess.run([*pip, "--no-warn-conflicts", "torch"], check=True)
    subprocess.run([*pip, "--no-deps", "--upgrade", "--target", HARMONY_FOLDER, HARMONY], check=True)
    stamp.write_text(wanted)


def start(*arguments: object, **streams: Any) -> "subprocess.Popen[str]":
    """The peers' Python, with these arguments."""
    install()
    smollm2_folder()
    qwen_folder()
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)]),
        "TIKTOKEN_ENCODINGS_BASE": str(harmony_folder()),
        "HF_HUB_OFFLINE": "1",  # the vocabularies have just been fetched, and the peers need nothing else
        "DO_NOT_TRACK": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_LOGGING_LEVEL": "CRITICAL",
        "TOKENIZERS_PARALLELISM": "false",
    }
    command = [VENV / "bin" / "python", *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, env=variables, text=True, **streams)


def run(*arguments: object, capture: bool = False) -> str:
    with start(*arguments, stdout=subprocess.PIPE if capture else None) as process:
        output, _ = process.communicate()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return output
