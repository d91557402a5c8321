"""vLLM's entry points. vLLM only logs a failure to load one, so all that can fail is left to later steps."""

import os
import sys
from argparse import Namespace
from typing import Any

from descant.plugins import NAME
from descant.plugins.versions import check_version

_PARSERS = "descant.plugins.vllm.selecting"
_REGISTRIES = (
    ("vllm.tool_parsers", "ToolParserManager", "ToolParser"),
    ("vllm.reasoning", "ReasoningParserManager", "ReasoningParser"),
)


def register() -> None:
    """Offer the parser by name. vLLM imports it only when a flag asks for it."""
    # A vLLM from before endpoint plug-ins would pass over the name in silence.
    if NAME in os.environ.get("VLLM_PLUGINS", "").split(","):
        check_version("vllm")
    for module, registry, parser in _REGISTRIES:
        # A process that has not imported a registry by now, such as a worker, has no use for it.
        manager: Any = getattr(sys.modules.get(module), registry, None)
        if hasattr(manager, "register_lazy_module"):
            manager.register_lazy_module(NAME, _PARSERS, parser)


class Endpoints:
    """Serves Descant's APIs in place of vLLM's own."""

    name = NAME
    required_tasks = ("generate",)

    def attach_router(self, app: Any) -> None:
        check_version("vllm")
        from descant.plugins.vllm.mount import Mount

        self._mount = Mount(app)

    async def init_state(self, engine_client: Any, state: Any, args: Namespace) -> None:
        await self._mount.start(engine_client, state, args)
