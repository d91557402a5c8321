"""A limit on the nodes that may be made for a grammar.

The length of a schema says little of its grammar's: each option of a union repeats all the keys beside the union.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_nodes_left: ContextVar[int | None] = ContextVar("nodes_left", default=None)


class TooManyNodesError(Exception):
    """The work within `at_most_nodes` has used them up."""


@contextmanager
def at_most_nodes(count: int) -> Iterator[None]:
    token = _nodes_left.set(count)
    try:
        yield
    finally:
        _nodes_left.reset(token)


def count_node() -> None:
    left = _nodes_left.get()
    if left is None:
        return
    if left == 0:
        raise TooManyNodesError
    _nodes_left.set(left - 1)
