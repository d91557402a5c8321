"""The process that hosts llama.cpp, so that a native abort cannot take the server with it.

It reads its settings from the first line of its input, prints its address, and ends when its input closes. The
system closes that pipe however the parent dies.
"""

import json
import os
import sys
import threading
import time
from typing import Any, TypedDict

READY = "descant-engine-at "
_PROMPT_CACHE_MIB = 2048  # llama.cpp would let it grow to 8 GiB
_LOG_SECONDS = 0.3  # the cause of a failure is only in llama.cpp's log, which a thread of its own writes


class ChildSettings(TypedDict):
    path: str
    projector: str | None
    key: str
    context_length: int
    parallel: int
    threads: int | None
    gpu_layers: int | None


def main() -> None:
    settings = json.loads(sys.stdin.buffer.readline())
    watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    watcher.start()

    # OpenMP's threads wait for each other by spinning, which on busy cores makes generation ten times slower.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    import xllamacpp

    params = xllamacpp.CommonParams()
    _configure_server(params, settings)
    _configure_model(params, settings)
    try:
        server = xllamacpp.Server(params)
    except RuntimeError:
        time.sleep(_LOG_SECONDS)
        sys.exit(1)
    print(f"\n{READY}{server.listening_address}", flush=True)
    watcher.join()


def _configure_server(params: Any, settings: ChildSettings) -> None:
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [settings["key"]]
    params.ui = False
    params.offline = True
    params.verbosity = 1
    params.endpoint_slots = True  # for watchdog.py

    # Descant writes the prompts, so a template that llama.cpp cannot read must not stop the model from loading.
    params.use_jinja = False
    params.chat_template = "chatml"


def _configure_model(params: Any, settings: ChildSettings) -> None:
    params.model.path = settings["path"]
    params.n_ctx = settings["context_length"]
    params.n_parallel = settings["parallel"]
    params.kv_unified = True  # otherwise each reply gets only its fraction of the context
    params.cache_ram_mib = _PROMPT_CACHE_MIB
    # A long prompt is read in short steps. Other replies get a token, and the watchdog sees progress, after each.
    params.n_batch = params.n_ubatch

    if settings["projector"] is not None:
        params.mmproj.path = settings["projector"]
    if settings["threads"] is not None:
        params.cpuparams.n_threads = settings["threads"]
        params.cpuparams_batch.n_threads = settings["threads"]
    if settings["gpu_layers"] is not None:
        params.n_gpu_layers = settings["gpu_layers"]


def _exit_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(0)


if __name__ == "__main__":
    main()
