"""A plain run takes turns where there are too many cases. DESCANT_EXHAUSTIVE=1 tries them all."""

import os

EXHAUSTIVE = bool(os.environ.get("DESCANT_EXHAUSTIVE"))


def some(items, turn, step):
    """Every `step`th item, from a place that moves with `turn`."""
    return list(items) if EXHAUSTIVE else list(items)[turn % step :: step]
