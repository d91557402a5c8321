"""What `--tool-call-parser descant` and `--reasoning-parser descant` select. vLLM imports this only for those flags."""

from importlib import import_module
from typing import Any

from descant.plugins.versions import check_version


def __getattr__(name: str) -> Any:
    if name not in ("ToolParser", "ReasoningParser"):
        raise AttributeError(name)
    check_version("vllm")  # ahead of the imports that another version may lack
    return getattr(import_module("descant.plugins.vllm.split_parsers"), name)
