"""The process's limit on open files. Each stream takes two: one to its client, and one to its engine."""

import logging
import sys
from contextlib import suppress

from descant.config import Limits, flag

logger = logging.getLogger("descant")

_SPARE = 256  # for the store, idle clients and the checks on engines
_PLENTY = 1 << 20


def allow_enough_files(limits: Limits) -> None:
    """Raise the usual soft limit of 1,024, and say so if even the hard one is too low."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 2 * limits.max_requests + _SPARE
    most = _PLENTY if hard == resource.RLIM_INFINITY else hard
    for wanted in (most, min(needed, most)):  # macOS refuses a limit that it cannot keep
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            soft = max(soft, wanted)
            break
    if 0 <= soft < needed:
        logger.warning(
            "this process may open only %d files, which is enough for about %d streams. Raise that limit, or lower %s",
            *(soft, max(soft - _SPARE, 0) // 2, flag("max_requests")),
        )
