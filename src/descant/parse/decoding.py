"""From token ids to the text that the readers see."""

import re
from functools import lru_cache

from descant.formats import Format
from descant.parse.marks import Marks
from descant.tokens import TokenTable


class Decoding:
    """One vocabulary, as one format sees it."""

    def __init__(self, tokens: TokenTable, format: Format) -> None:
        self.marks = Marks.among(tokens.controls, format.literals())
        self.pieces = tokens.pieces
        # A stop token that is no marker says nothing: the engine's finish does.
        self.controls = dict.fromkeys(tokens.stop_ids, "")
        self.controls |= {tokens.controls[marker]: "" for marker in format.stop if marker in tokens.controls}
        self.controls |= {tokens.controls[spelling]: mark for spelling, mark in self.marks.by_spelling.items()}
        # The tokens that are whole characters. The others go through an incremental decoder.
        self.texts: dict[int, str] = {}
        for token, piece in enumerate(tokens.pieces):
            if "\ufffd" not in (text := piece.decode(errors="replace")) and text and token not in self.controls:
                self.texts[token] = text
        self.spellings = {self.pieces[token].decode(errors="replace"): mark for token, mark in self.controls.items()}
        spellings = sorted(filter(None, self.spellings), key=len, reverse=True)
        self.finder = re.compile("|".join(map(re.escape, spellings)) or "(?!)")
        self.unfinished = {spelling[:end] for spelling in spellings for end in range(1, len(spelling))}
        self.longest = len(spellings[0]) if spellings else 0

    def mark(self, text: str) -> tuple[str, str]:
        """In text, a marker's spelling is the marker. Gives the marked text, and an ending that may yet become one."""
        pieces, position = [], 0
        starts = range(max(len(text) - self.longest, 0), len(text))
        open_ends = [start for start in starts if text[start:] in self.unfinished]
        for found in self.finder.finditer(text):
            if any(position <= start <= found.start() for start in open_ends):
                break
            pieces += [text[position : found.start()], self.spellings[found[0]]]
            position = found.end()
        end = next((start for start in open_ends if start >= position), len(text))
        return "".join(pieces) + text[position:end], text[end:]


@lru_cache(maxsize=8)
def decoding(tokens: TokenTable, format: Format) -> Decoding:
    return Decoding(tokens, format)
