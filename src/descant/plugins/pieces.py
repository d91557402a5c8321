"""The parser's events as the engines' routes take them: pieces of reasoning, of text and of calls."""

from collections.abc import Iterable

from msgspec import Struct

from descant.core import events as ev


class Reasoning(Struct):
    text: str


class Text(Struct):
    text: str


class CallPiece(Struct):
    """Only a call's first piece has its name. `cut` says that the output ended inside the call."""

    index: int
    name: str | None
    arguments: str = ""
    cut: bool = False


Piece = Reasoning | Text | CallPiece


class Pieces:
    """Takes the events of one turn, in any number of steps. Blocks of one kind are joined by a newline.

    With `whole_calls`, each call is one piece. That is for routes which put a step's text ahead of its calls, and so
    would end a call before its last arguments.
    """

    def __init__(self, *, whole_calls: bool) -> None:
        self._whole_calls = whole_calls
        self._seen: set[type] = set()
        self._index = 0
        self._name: str | None = None  # of the open call, until it is sent
        self._arguments: list[str] = []  # likewise

    def take(self, events: Iterable[ev.Event]) -> list[Piece]:
        pieces: list[Piece] = []
        for event in events:
            match event:
                case ev.TextDelta():
                    pieces.append(Text(event.text))
                case ev.ArgumentsDelta():
                    self._arguments.append(event.text)
                case ev.ReasoningDelta():
                    pieces.append(Reasoning(event.text))
                case ev.TextStart():
                    pieces += self._between_blocks(Text("\n"))
                case ev.ReasoningStart():
                    pieces += self._between_blocks(Reasoning("\n"))
                case ev.CallStart():
                    self._index = event.index
                    self._name = event.name
                case ev.CallEnd():
                    pieces += self._unsent(cut=event.status == "truncated")
        if not self._whole_calls:
            pieces += self._unsent(cut=False)
        return pieces

    def _between_blocks(self, newline: Piece) -> list[Piece]:
        if type(newline) in self._seen:
            return [newline]
        self._seen.add(type(newline))
        return []

    def _unsent(self, *, cut: bool) -> list[Piece]:
        if self._name is None and not self._arguments and not cut:
            return []
        piece = CallPiece(self._index, self._name, "".join(self._arguments), cut)
        self._name = None
        self._arguments = []
        return [piece]


def text_of(pieces: Iterable[Piece], kind: type[Reasoning] | type[Text]) -> str:
    return "".join(piece.text for piece in pieces if isinstance(piece, kind))
