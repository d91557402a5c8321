"""A cache for functions of a client's text, where a limit on the number of entries would be no limit on memory."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_ENTRY_SIZE = 1000  # even an empty text takes room


def sized_cache(limit: int, size_of_result: Callable[[Any], int] = lambda result: 0) -> Callable[[F], F]:
    """Like `lru_cache`, but `limit` counts the characters of the arguments, and the sizes of the results."""

    def decorate(function: F) -> F:
        entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        lock = threading.Lock()
        total = 0

        @wraps(function)
        def cached(*key: Hashable) -> Any:
            nonlocal total
            with lock:
                if key in entries:
                    entries.move_to_end(key)
                    return entries[key][0]
            result = function(*key)
            characters = sum(len(argument) for argument in key if isinstance(argument, str))
            size = _ENTRY_SIZE + characters + size_of_result(result)
            with lock:
                if key not in entries:
                    entries[key] = result, size
                    total += size
                while total > limit:
                    _, (_, freed) = entries.popitem(last=False)
                    total -= freed
            return result

        return cast(F, cached)

    return decorate
