"""Counts the bytes that Python allocates."""

import tracemalloc


def peak_bytes(work):
    """Give the result of `work`, and the most that it held at one time."""
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
