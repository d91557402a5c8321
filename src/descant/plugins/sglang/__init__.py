"""SGLang's entry point."""

import os
import sys

from descant.plugins import NAME
from descant.plugins.versions import check_version


def register() -> None:
    """Add the parser, if it is asked for: SGLang's registries take seconds to import, in each of its processes."""
    if not _is_named():
        return
    check_version("sglang")
    from descant.plugins.sglang.hooks import install

    install()


def _is_named() -> bool:
    """The child processes have the same arguments. A file of options or a Python program needs the variable."""
    values = [argument.rpartition("=")[2] for argument in sys.argv]
    allowed = [name.strip() for name in os.environ.get("SGLANG_PLUGINS", "").split(",")]
    return NAME in values + allowed
