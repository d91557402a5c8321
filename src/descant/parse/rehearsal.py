"""Has a format's usual phrases compiled ahead of time.

They are otherwise compiled when a turn first needs them, which holds up a server's event loop for about 0.1 s.
"""

from descant.core.conversation import Tool
from descant.core.tokens import TokenTable
from descant.formats import Format
from descant.formats.patterns import split
from descant.formats.writer import write_turn
from descant.parse.parser import Parser

_TOOL = Tool("f", parameters={"properties": {"word": {"type": "string"}, "items": {"type": "array"}}})
_CALL = ("f", {"word": "a", "items": [1, {"b": "c"}]})


def rehearse(format: Format, tokens: TokenTable) -> None:
    """Parse a full turn from its start and from inside its reasoning, with tools and without."""
    turn = write_turn(format, reasoning="Hm.", text="So.", calls=[_CALL, _CALL])
    opener, _ = split(format.reasoning[0], "reasoning")
    for tools in ([_TOOL], []):
        _read(Parser(format, tools, tokens=tokens), turn)
        _read(Parser(format, tools, start="reasoning", tokens=tokens), turn.removeprefix(format.opening + opener))


def _read(parser: Parser, text: str) -> None:
    parser.feed(text)
    parser.finish()
