"""How the control tokens that a template writes are told from the same letters in a client's text.

A template produces one string, in which the two would look alike. So they are kept apart in three steps:

1. `scrub` removes every surrogate character from what the client sent.
2. In the template's literals and in Descant's own words, each control token is replaced by one surrogate, its *mark*.
3. When the string is encoded, each mark becomes its token and all the rest is encoded as ordinary text.

After the first step no client can write a mark, and so no client can write a control token.
"""

import re
import threading
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from descant.core.conversation import Conversation
from descant.core.surrogates import PROMPT_MARKS, SURROGATES, without_surrogates
from descant.errors import ModelError
from descant.loading.vocabulary import Marker

MARK = re.compile(f"([{SURROGATES}])")


class PromptMarks:
    """The marks of a set of control tokens.

    A vocabulary can have more control tokens than there are surrogates, so a token gets its mark when it is first used.
    """

    def __init__(self, spellings: Iterable[str]) -> None:
        longest_first = sorted(set(spellings) - {""}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._marks: dict[str, str] = {}
        self._lock = threading.Lock()
        self.spellings: dict[str, Marker] = {}  # by mark
        self.mark = lru_cache(maxsize=4096)(self._mark)

    def of(self, spelling: str) -> str:
        """Return the mark of one control token."""
        mark = self._marks.get(spelling)
        if mark:
            return mark
        with self._lock:
            if spelling not in self._marks:
                self._add(spelling)
            return self._marks[spelling]

    def spell(self, marked: str) -> str:
        """Replace each mark by its control token's spelling."""
        return MARK.sub(lambda found: self.spellings.get(found[0], ""), marked)

    def _mark(self, own_text: str) -> str:
        """Replace each control token's spelling by its mark. This must never be given a client's text."""
        return self._pattern.sub(lambda found: self.of(found[0]), own_text)

    def _add(self, spelling: str) -> None:
        taken = len(self._marks)
        if taken == len(PROMPT_MARKS):
            raise ModelError(f"the chat template writes more than {taken} different control tokens")
        mark = chr(PROMPT_MARKS[taken])
        self.spellings[mark] = Marker(spelling)
        self._marks[spelling] = mark


def scrub(value: Any) -> Any:
    """Remove the surrogates from every string and key in JSON data or a struct. A clean value is not copied."""
    try:
        msgspec.msgpack.encode(
            _without_images(value)
        )  # the quickest way to visit every string: UTF-8 has no surrogates
    except (UnicodeEncodeError, TypeError, OverflowError):
        return _scrubbed(value)
    return value


def _without_images(value: Any) -> Any:
    """An image's data can be many megabytes, and never enters a prompt."""
    if not isinstance(value, Conversation) or not value.images:
        return value
    return replace(value, messages=tuple(replace(message, images=()) for message in value.messages))


def _scrubbed(value: Any) -> Any:
    if isinstance(value, str):
        return without_surrogates(value)
    if isinstance(value, Mapping):
        return {_scrubbed(key): _scrubbed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_scrubbed(item) for item in value]
    if isinstance(value, tuple):
        return tuple(map(_scrubbed, value))
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        return type(value)(**_scrubbed(fields))
    return value
