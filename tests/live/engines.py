"""The makers' vLLM and SGLang on a CPU: the set-ups that are tested, and how each is started.

A start takes about a minute, so each set-up combines several of the options that people pass.
"""

import json
import os
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download, list_repo_files

from tests.engines.driving import SMOLLM2
from tests.support.granite import GRANITE
from tests.support.pictures import SMOLVLM
from tests.support.programs import free_port, serving

ROOM = 1024  # tokens for a prompt and its reply
SLOTS = 2  # requests that run at once

ON_CPU = Path(__file__).with_name("on_cpu")
_START_SECONDS = 600


@dataclass(frozen=True)
class Setup:
    """`dialect` is the grammar language that the engine enforces, if any. Descant is not told it."""

    kind: str
    model: str
    dialect: str | None
    options: tuple[str, ...]
    variables: tuple[tuple[str, str], ...] = ()


_NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 3}

SETUPS = {
    "vllm-xgrammar": Setup(
        "vllm",
        GRANITE,
        "structural_tag",
        (
            "--enable-auto-tool-choice",
            "--tool-call-parser=hermes",
            "--reasoning-parser=deepseek_r1",
            '--structured-outputs-config={"enable_in_reasoning": true}',
            "--stream-interval=3",
        ),
    ),
    # Without enable_in_reasoning, a reasoning parser holds every grammar back.
    "vllm-reasoning-parser": Setup("vllm", GRANITE, None, ("--reasoning-parser=deepseek_r1",)),
    "vllm-llguidance": Setup(
        "vllm",
        SMOLLM2,
        "lark",
        ('--structured-outputs-config={"backend": "guidance"}', f"--speculative-config={json.dumps(_NGRAM)}"),
    ),
    # Unsplit, an image is 64 tokens. Otherwise it would fill the context.
    "vllm-vision": Setup(
        "vllm",
        SMOLVLM,
        None,
        (
            "--enable-scale-out",
            '--mm-processor-kwargs={"do_image_splitting": false}',
            '--limit-mm-per-prompt={"image": 20}',
            "--skip-mm-profiling",
        ),
    ),
    # The context is larger than the KV pool, which holds ROOM tokens.
    "sglang-xgrammar": Setup("sglang", SMOLLM2, "structural_tag", (f"--context-length={4 * ROOM}",)),
    "sglang-llguidance": Setup(
        "sglang",
        SMOLLM2,
        "lark",
        (
            f"--context-length={ROOM}",
            "--grammar-backend=llguidance",
            "--incremental-streaming-output",
            "--stream-interval=3",
            "--tool-call-parser=hermes",
            "--reasoning-parser=deepseek-r1",
        ),
    ),
}


def installed():
    """Gives the Python environment that holds both engines."""
    folder = Path(os.environ.get("DESCANT_LIVE", ".venv-live")).absolute()
    if not (folder / "bin/vllm").exists():
        raise RuntimeError(f"{folder} holds no engines: run make test-live, or name their folder in DESCANT_LIVE")
    return folder


def environment(kind):
    """Gives the variables with which an engine runs on one CPU thread, on loopback, and reports to nobody."""
    folder = installed()
    common = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder / "home"),
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "TORCHDYNAMO_DISABLE": "1",
        "PYTHONPATH": str(ON_CPU),
        "PYTHONUNBUFFERED": "1",
    }
    if kind == "vllm":
        return common | {
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_TARGET_DEVICE": "cpu",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
            "TRITON_INTERPRET": "1",
            "CUDA_VISIBLE_DEVICES": "",  # otherwise vLLM gives up on a Triton that finds no GPU
        }
    architectures = {path.stem for path in folder.glob("lib/*/site-packages/sglang/srt/models/*.py")}
    return common | {
        "SGLANG_HOST_IP": "127.0.0.1",
        "SGLANG_USE_CPU_ENGINE": "1",
        "SGLANG_DISABLED_MODEL_ARCHS": ",".join(architectures - {"llama"}),  # importing all would take minutes
    }


@contextmanager
def running(name, setup):
    """Starts the engine and gives its URL. Its log is kept in the engines' folder, under `name`."""
    port = free_port()
    launch = {"vllm": _vllm_command, "sglang": _sglang_command}[setup.kind]
    command = [
        *launch(_weights(setup.model)),
        f"--served-model-name={setup.model}",
        "--host=127.0.0.1",
        f"--port={port}",
        "--dtype=float32",  # bfloat16 is far slower on most CPUs
        *setup.options,
    ]
    log_path = installed() / f"{name}.log"
    variables = environment(setup.kind) | dict(setup.variables)
    with serving(command, port, variables, is_up=_lists_models, seconds=_START_SECONDS, log_path=log_path) as url:
        yield url


def _vllm_command(weights):
    return [
        installed() / "bin/vllm",
        "serve",
        weights,
        "--worker-cls=vllm_worker.Worker",
        "--enforce-eager",
        '--compilation-config={"custom_ops": ["none"]}',
        '--kernel-config={"enable_jit_warmup": false}',
        "--kv-cache-memory-bytes=400M",
        "--block-size=32",
        "--enable-prompt-tokens-details",
        f"--max-model-len={ROOM}",
        f"--max-num-seqs={SLOTS}",
    ]


def _sglang_command(weights):
    return [
        installed() / "bin/python",
        ON_CPU / "sglang_server.py",
        f"--model-path={weights}",
        "--device=cpu",
        "--attention-backend=torch_native",
        "--disable-overlap-schedule",
        "--sleep-on-idle",
        "--skip-server-warmup",
        f"--nccl-port={free_port()}",
        f"--max-total-tokens={ROOM}",
        f"--max-running-requests={SLOTS}",
    ]


def _weights(repository):
    """Downloads the model's files one by one, and gives their folder."""
    names = [name for name in list_repo_files(repository) if "/" not in name]
    paths = [hf_hub_download(repository, name) for name in names if name.endswith((".json", ".jinja", ".safetensors"))]
    return Path(paths[0]).parent


def _lists_models(port):
    """vLLM takes its port long before it answers."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://127.0.0.1:{port}/v1/models", timeout=5):
            return True
    except OSError:
        return False
