"""Tidies the memory of a worker that has loaded its models."""

import ctypes
import gc
import sys

from descant.server.fleet import Fleet

# Python collects after 700 new containers. Each long prompt would then have its list of ids walked several times.
_THRESHOLDS = (10_000, 2, 5)


def settle(fleet: Fleet) -> None:
    """Call this once, before the first request."""
    gc.collect()
    gc.freeze()  # the vocabulary is here to stay, and walking it would pause every stream
    gc.set_threshold(*_THRESHOLDS)
    shrink(fleet)


def shrink(fleet: Fleet) -> None:
    """Let go of what only loading needed. That is over 200 MB, which glibc keeps unless it is asked."""
    for served in fleet.models:
        served.model.renderer.vocabulary.drop_ordinary_tokenizer()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
