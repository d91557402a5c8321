"""The makers' servers with a script for a model, so that a test decides what is written and how it is batched."""

import json
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from descant import Model
from tests.engines.driving import SMOLLM2
from tests.live.engines import ON_CPU, _lists_models, _sglang_command, _weights, environment, installed
from tests.support import templates
from tests.support.programs import free_port, serving
from tests.support.server import Client, folder_of

NAME = "m"
CONTEXT = 8192

# No weights are read, but vLLM wants an architecture that it knows.
_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": 151936,
    "max_position_embeddings": CONTEXT,
}


class Scripted(Client):
    def __init__(self, url, folder, model, key="none"):
        super().__init__(url, key)
        self.folder = folder
        self.model = model

    def open(self, method, path, body=None, headers=()):
        """The engines' own routes insist on this header."""
        return super().open(method, path, body, {"content-type": "application/json"} | dict(headers))

    def will_write(self, text, size=1, ending="stop", together=1):
        """Sets what each request gets from now on. vLLM starts on them only in groups of `together`."""
        ids = self.model.encode(text) if isinstance(text, str) else text
        if ending == "stop":
            ids = [*ids, max(self.model.tokens.stop_ids)]
        script = {"ids": ids, "size": size, "ending": ending, "together": together}
        (self.folder / "script.json").write_text(json.dumps(script))
        (self.folder / "requests.jsonl").write_text("")

    def will_use_the_model(self):
        (self.folder / "script.json").unlink(missing_ok=True)

    @property
    def requests(self):
        """What has reached vLLM's core since the script was set."""
        return [json.loads(line) for line in (self.folder / "requests.jsonl").read_text().splitlines()]


@contextmanager
def scripted_vllm(name, *options, source=None, key="none", **variables):
    """By default the model has Qwen's vocabulary, writes calls as tags, and gets a prompt that opens its reasoning."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if source is None:
            source = shutil.copytree(folder_of("qwen3_xml"), folder / "model")
            (source / "config.json").write_text(json.dumps(_CONFIG))
        command = [installed() / "bin/python", ON_CPU / "vllm_scripted.py", "serve", source, "--enforce-eager"]
        with _started(name, "vllm", [*command, f"--max-model-len={CONTEXT}", *options], folder, variables) as url:
            yield Scripted(url, folder, Model.load(source), key)


@contextmanager
def scripted_sglang(name, *options):
    """SmolLM2, with the same template. SGLang does load its weights, so it can write too."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source = folder / "model"
        source.mkdir()
        for file in _weights(SMOLLM2).iterdir():
            (source / file.name).symlink_to(file)
        (source / "chat_template.jinja").write_text(templates.QWEN_XML)
        python, _, *arguments = _sglang_command(source)
        command = [python, ON_CPU / "sglang_scripted.py", *arguments, "--dtype=float32", *options]
        with _started(name, "sglang", command, folder, {}) as url:
            yield Scripted(url, folder, Model.load(source))


def run_in_engines_python(kind, code, *arguments, **variables):
    command = [installed() / "bin/python", "-c", code, *arguments]
    return subprocess.run(command, env=environment(kind) | variables, capture_output=True, text=True, timeout=300)


def _started(name, kind, command, folder, variables):
    port = free_port()
    command = [*command, f"--served-model-name={NAME}", "--host=127.0.0.1", f"--port={port}"]
    variables = environment(kind) | {"SCRIPT_FOLDER": str(folder), "XDG_STATE_HOME": str(folder)} | variables
    is_up = _lists_models if kind == "sglang" else _is_healthy
    return serving(command, port, variables, is_up=is_up, seconds=600, log_path=installed() / f"{name}.log")


def _is_healthy(port):
    """This route needs no key."""
    try:
        return Client(f"http://127.0.0.1:{port}").send("GET", "/health").status == 200
    except OSError:
        return False
