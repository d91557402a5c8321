"""Real engine servers on a free loopback port."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

_START_SECONDS = 120


def find_program(name):
    """From its DESCANT_* variable (DESCANT_LLAMA_SERVER for llama-server), or else from PATH."""
    variable = f"DESCANT_{name.upper().replace('-', '_')}"
    if program := shutil.which(os.environ.get(variable) or name):
        return program
    raise RuntimeError(f"{name} is missing: install conda-forge's build, then put it on PATH or name it in {variable}")


@contextmanager
def llama_server(gguf, *options):
    """The URL of a llama-server that listens, though it may still be loading."""
    port = free_port()
    command = [find_program("llama-server"), "--model", gguf, "--host", "127.0.0.1", "--port", str(port)]
    with serving([*command, "--offline", "--threads", "1", *options], port, os.environ) as url:
        yield url


@contextmanager
def ollama_server(gguf, projector=None):
    """The URL of an Ollama whose only model is `gguf`."""
    program, port = find_program("ollama"), free_port()
    with tempfile.TemporaryDirectory(prefix="descant-ollama-") as home:
        settings = {"HOME": home, "OLLAMA_MODELS": home, "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
        environment = os.environ | settings
        modelfile = Path(home, "Modelfile")
        sources = "".join(f"FROM {file}\n" for file in (gguf, projector) if file)
        modelfile.write_text(f"{sources}PARAMETER num_thread 1\n")
        with serving([program, "serve"], port, environment) as url:
            create = [program, "create", "served", "--file", modelfile]
            subprocess.run(create, env=environment, check=True, capture_output=True, timeout=_START_SECONDS)
            yield url


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command, port, environment, *, is_up=_listens, seconds=_START_SECONDS, log_path=None):
    """The URL of a program, once `is_up(port)`. It is stopped at the end."""
    with (
        log_path.open("w+b") if log_path else tempfile.TemporaryFile() as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + seconds
            while not is_up(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read().decode(errors='replace')[-4000:]}")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
            try:
                process.wait(timeout=30)
            except subprocess.TimeoutExpired:
                process.kill()
