"""Prompts and output as strings, for an engine that takes or gives no ids.

Such an engine turns every spelling of a control token into that token, whoever wrote it. So where the ids hold the
spelling as ordinary text, an invisible character is put inside it.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import groupby

from descant.core.tokens import TokenTable
from descant.engines.base import EngineRequest

_MOST_PRESERVED = 256  # llama-server's time for each request grows with the square of their number
_WORD_JOINER = "\u2060"
_REPLACEMENT = "\ufffd"


class TextPrompts:
    """`own_markers` are spellings to which the engine itself gives a meaning, such as that of its mark for an image."""

    def __init__(self, tokens: TokenTable, own_markers: Iterable[str] = ()) -> None:
        self._tokens = tokens
        self._control_ids = frozenset(tokens.controls.values())
        spellings = {*tokens.controls, *own_markers, "\0"}  # llama.cpp takes NUL for the end of the prompt
        self._spelling = re.compile("|".join(map(re.escape, sorted(spellings - {""}))))

    def write(self, request: EngineRequest, added: Sequence[int], image_marker: Callable[[int], str]) -> str:
        """`added` are the ids that the engine puts before any prompt. `image_marker` stands for the nth image."""
        ids = list(request.prompt_ids)
        start = len(added) if ids[: len(added)] == list(added) else 0
        pieces = []
        for number, image in enumerate(request.images):
            pieces += [self._text(ids[start : image.start]), image_marker(number)]
            start = image.stop
        return "".join([*pieces, self._text(ids[start:])])

    def _text(self, ids: list[int]) -> str:
        pieces = []
        for are_controls, run in groupby(ids, self._control_ids.__contains__):
            text = self._tokens.decode(list(run))
            pieces.append(text if are_controls else self._defused(text))
        return "".join(pieces)

    def _defused(self, text: str) -> str:
        count = 1
        while count:  # one spelling can begin inside another
            text, count = self._spelling.subn(_broken, text)
        return text


def ids_of_text(text: str, tokens: TokenTable) -> list[int]:
    """Rebuild ids from a piece of output, in which a control token's spelling is taken for that token."""
    ids = []
    for place, part in enumerate(_any_control(tokens).split(text)):  # text and spellings take turns
        ids += [tokens.controls[part]] if place % 2 else tokens.spell(part.encode())
    return ids


def tokens_to_preserve(tokens: TokenTable) -> list[str]:
    """Choose the control tokens whose text llama-server is to show.

    Any other still comes with its id, unless it follows a broken character: then it can vanish together with the text
    after it. Vocabularies reserve thousands that no model writes, and number them, so those are left out first.
    """

    def is_reserved(spelling: str) -> bool:
        is_numbered = any(map(str.isdigit, spelling))
        return is_numbered and tokens.controls[spelling] not in tokens.stop_ids

    return sorted(tokens.controls, key=is_reserved)[:_MOST_PRESERVED]


@lru_cache(maxsize=64)
def _any_control(tokens: TokenTable) -> re.Pattern[str]:
    longest_first = sorted(tokens.controls, key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def _broken(spelling: re.Match[str]) -> str:
    first, rest = spelling[0][0], spelling[0][1:]
    if not rest:
        return _REPLACEMENT
    return first + _WORD_JOINER + rest
