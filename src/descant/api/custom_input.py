"""A custom tool's free text, taken out of the arguments `{"input": "..."}` as they stream."""

import json
import re
from typing import Any

from descant.core.conversation import free_form_input
from descant.core.surrogates import without_surrogates

_OPENING = re.compile(r'\s*\{\s*"input"\s*:\s*"')
_LONGEST_OPENING = 256
# Whole characters of a JSON string. The first half of a surrogate pair waits until it is known what follows.
_CHARACTERS: Any = re.compile(
    r'(?:[^"\\]+|\\[^u]|\\u(?![dD][89abAB])\w{4}|\\u\w{4}(?:\\u[dD][c-fC-F]\w{2}|(?=[^\\]|\\[^u]|\\u\w{4})))*+'
).match


class CustomInput:
    def __init__(self) -> None:
        self._before: list[str] | None = []  # the arguments so far, until the string opens
        self._size = 0
        self._unread = ""
        self._closed = False

    def feed(self, arguments: str) -> str:
        """Take the next piece of the arguments, and give the input that it completes."""
        if self._before is not None:
            self._before.append(arguments)
            if self._size >= _LONGEST_OPENING:
                return ""
            self._size += len(arguments)
            so_far = "".join(self._before)
            opening = _OPENING.match(so_far)
            if not opening:
                return ""
            arguments = so_far[opening.end() :]
            self._before = None
        if self._closed:
            return ""
        text = self._unread + arguments
        end = _CHARACTERS(text).end()
        self._unread = text[end:]
        self._closed = text[end : end + 1] == '"'
        return _decode(text[:end])

    def finish(self) -> str:
        """Give all of the input, if the arguments did not open as expected."""
        if self._before is None:
            return ""
        return without_surrogates(free_form_input("".join(self._before)))


def _decode(escaped: str) -> str:
    if "\\" not in escaped:
        return escaped
    try:
        return without_surrogates(json.loads(f'"{escaped}"', strict=False))
    except ValueError:  # an invalid call's arguments are passed on as they were written
        return escaped
