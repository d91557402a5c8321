"""A prompt as a string, for an engine that takes no ids.

Such an engine turns every spelling of a control token into that token, whoever wrote it. So where the ids hold the
spelling as ordinary text, an invisible character is put inside it.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from descant.core.tokens import TokenTable
from descant.engines.base import EngineRequest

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
        ids = request.prompt_ids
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


def _broken(spelling: re.Match[str]) -> str:
    first, rest = spelling[0][0], spelling[0][1:]
    if not rest:
        return _REPLACEMENT
    return first + _WORD_JOINER + rest
