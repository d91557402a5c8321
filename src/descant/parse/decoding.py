"""From token ids to the text that the readers see."""

import re
from codecs import utf_8_decode
from functools import lru_cache

from descant.core.tokens import TokenTable
from descant.formats import Format
from descant.parse.flow import Flows
from descant.parse.marks import ParserMarks

_UNKNOWN = "\ufffd".encode()


class Decoding:
    """One vocabulary, as one format sees it."""

    def __init__(self, tokens: TokenTable, format: Format) -> None:
        self.marks = ParserMarks.among(tokens.controls, format.literals())
        self.flows = Flows(self.marks)
        self._pieces = tokens.pieces
        # A stop token that is no marker says nothing: the engine's finish does.
        self._controls = dict.fromkeys(tokens.stop_ids, "")
        self._controls |= {tokens.controls[marker]: "" for marker in format.stop if marker in tokens.controls}
        self._controls |= {tokens.controls[spelling]: mark for spelling, mark in self.marks.by_spelling.items()}
        self._spellings = {text: self._controls[id] for text, id in tokens.controls.items() if id in self._controls}
        spellings = sorted(filter(None, self._spellings), key=len, reverse=True)
        self._finder = re.compile("|".join(map(re.escape, spellings)) or "(?!)")
        self._unfinished = {spelling[:end] for spelling in spellings for end in range(1, len(spelling))}
        self._longest = len(spellings[0]) if spellings else 0

    def decode(self, token: int, partial: bytes) -> tuple[str, bytes]:
        """The text that a token adds to the `partial` bytes of a character, and the partial bytes that it leaves."""
        if (mark := self._controls.get(token)) is not None:
            return partial.decode(errors="replace") + mark, b""
        data = partial + (self._pieces[token] if 0 <= token < len(self._pieces) else _UNKNOWN)
        text, used = utf_8_decode(data, "replace", False)
        return text, data[used:]

    def mark(self, text: str, *, final: bool = False) -> tuple[str, str]:
        """In text, a marker's spelling is the marker. Gives the marked text, and an ending that may yet become one."""
        pieces, position = [], 0
        starts = () if final else range(max(len(text) - self._longest, 0), len(text))
        open_ends = [start for start in starts if text[start:] in self._unfinished]
        for found in self._finder.finditer(text):
            if any(position <= start <= found.start() for start in open_ends):
                break
            pieces += [text[position : found.start()], self._spellings[found[0]]]
            position = found.end()
        end = next((start for start in open_ends if start >= position), len(text))
        return "".join(pieces) + text[position:end], text[end:]


@lru_cache(maxsize=256)
def decoding(tokens: TokenTable, format: Format) -> Decoding:
    return Decoding(tokens, format)
