"""Real text for the model to "write": the prose of Python's manual, and the code of its standard library."""

import sysconfig
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics
from random import Random


@cache
def prose() -> str:
    paragraphs = (paragraph for topic in topics.values() for paragraph in topic.split("\n\n"))
    sentences = (" ".join(paragraph.split()) for paragraph in paragraphs if paragraph.rstrip().endswith("."))
    return "\n\n".join(dict.fromkeys(sentences))


@cache
def code() -> str:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    return "".join(file.read_text(encoding="utf-8") for file in files)


def excerpt(text: str, characters: int, chance: Random) -> str:
    start = chance.randrange(len(text) - characters)
    return text[start : start + characters].strip()


class Supply:
    """Hands out a text in pieces, each only once, so that nothing that is timed has been seen before."""

    def __init__(self, text: str) -> None:
        self._text, self._used = text, 0

    def take(self, characters: int) -> str:
        start, self._used = self._used, self._used + characters
        if self._used > len(self._text):
            raise ValueError("the text is used up")
        return self._text[start : self._used].strip()
