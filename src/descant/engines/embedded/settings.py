"""Works out the child's settings from the options, the model and the machine."""

import math
import os
from pathlib import Path

from descant.config import flag
from descant.config.engine import DEFAULT_CONTEXT_LIMIT, EngineOptions
from descant.engines.embedded.child import ChildSettings
from descant.errors import SetupError
from descant.loading.gguf_metadata import read_metadata


def child_settings(weights: Path, key: str, options: EngineOptions) -> ChildSettings:
    return ChildSettings(
        path=str(weights.absolute()),
        projector=_projector(options),
        key=key,
        context_length=options.context_length or _default_context_length(weights),
        parallel=options.parallel,
        threads=options.threads or _allotted_cores(),
        gpu_layers=options.gpu_layers,
    )


def _projector(options: EngineOptions) -> str | None:
    if options.projector is None:
        return None
    path = Path(options.projector).expanduser().absolute()
    if not path.is_file():
        raise SetupError(f"{flag('projector')}: there is no file {path}")
    if read_metadata(path).get("general.architecture") != "clip":
        raise SetupError(f"{flag('projector')}: {path} is no projector; those usually have mmproj in their name")
    return str(path)


def _default_context_length(weights: Path) -> int:
    metadata = read_metadata(weights)
    architecture = metadata.get("general.architecture")
    trained = metadata.get(f"{architecture}.context_length")
    if isinstance(trained, int) and trained > 0:
        return min(trained, DEFAULT_CONTEXT_LIMIT)
    return DEFAULT_CONTEXT_LIMIT


def _allotted_cores() -> int | None:
    """Count the cores that a container or an affinity mask leaves us, if fewer than all. llama.cpp would use all."""
    total = os.cpu_count() or 1
    cores = total
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    cores = min(cores, _container_quota() or cores)
    if cores < total:
        return cores
    return None


def _container_quota() -> int | None:
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):  # there is no such file, or its quota is "max"
        return None
