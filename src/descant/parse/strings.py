"""Quoted strings, rewritten as JSON strings while they are read."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from json.encoder import encode_basestring
from typing import TypeAlias

from descant.core.events import ArgumentsDelta, Repair
from descant.core.surrogates import PARSER_MARKS, SURROGATES, without_lone_escapes
from descant.parse.choices import Kind, Option, TextUntil
from descant.parse.phrases import Phrase, chars, either, exact, seq
from descant.parse.scanner import Scanner, Sink, Step

_Note: TypeAlias = Callable[[Repair], None]

_HEX = "0-9a-fA-F"
_HIGH = "[dD][89abAB]"
_LOW = "[dD][c-fC-F]"
# The escapes that Python and JSON share pass as they are. A surrogate pair passes whole, so that no delta splits it.
_SHARED_ESCAPE = rf'\\["\\bfnrt]|\\u(?!{_HIGH}|{_LOW})[{_HEX}]{{4}}|\\u{_HIGH}[{_HEX}]{{2}}\\u{_LOW}[{_HEX}]{{2}}'
_UNICODE = seq(exact("\\u"), chars(_HEX, 4, 4))
_PAIR = seq(
    seq(exact("\\u"), chars("dD"), chars("89abAB"), chars(_HEX, 2, 2)),
    seq(exact("\\u"), chars("dD"), chars("c-fC-F"), chars(_HEX, 2, 2)),
)
_JSON_ESCAPE = either(_PAIR, _UNICODE, exact("\\'"), exact("\\"))
_PYTHON_ESCAPE = either(
    _PAIR,
    _UNICODE,
    seq(exact("\\U"), chars(_HEX, 8, 8)),
    seq(exact("\\x"), chars(_HEX, 2, 2)),
    seq(exact("\\N{"), chars(r"A-Za-z0-9 \-", 1, 88), exact("}")),
    seq(exact("\\"), either(chars("0-7", 1, 3), chars(r"'av\n"))),
    exact("\\"),
)
_LETTER_ESCAPES = {"'": "'", "a": "\a", "v": "\v", "\n": ""}
_NEEDS_ESCAPING = chars(f'"\\\\\0-\x1f{chr(PARSER_MARKS[0])}-{chr(PARSER_MARKS[-1])}')


def escaped(text: str) -> str:
    """Text as it stands inside a JSON string."""
    return encode_basestring(text)[1:-1]


def escaped_delta(text: str) -> ArgumentsDelta:
    return ArgumentsDelta(encode_basestring(text)[1:-1])


def escaping(sink: Sink) -> Sink:
    """The sink for raw text inside a JSON string."""
    write = sink.write
    return Sink(lambda text: write(encode_basestring(text)[1:-1]), sink.delta and escaped_delta)


@lru_cache(maxsize=512)
def quoted_run(opener: str, python: bool, breaks: Phrase) -> TextUntil:
    """A string's content. `opener` is its quote, perhaps tripled or after an `r`; `breaks` ends it unclosed."""
    quote = opener.lstrip("r")
    stops = [Option(Kind.CLOSER, exact(quote)), Option(Kind.BREAK, breaks)]
    if quote != opener:
        backslash = seq(exact("\\"), chars("\\\\\"'", 0, 1))
        return TextUntil([*stops, Option(Kind.DATA, either(backslash, _NEEDS_ESCAPING))])
    if python or quote != '"':
        return TextUntil(
            [*stops, Option(Kind.ESCAPE, _PYTHON_ESCAPE), Option(Kind.DATA, _NEEDS_ESCAPING)], _SHARED_ESCAPE
        )
    stops += [Option(Kind.ESCAPE, _JSON_ESCAPE), Option(Kind.DATA, _NEEDS_ESCAPING)]
    return TextUntil(stops, _SHARED_ESCAPE + r"|\\/")


def read_quoted(scanner: Scanner, run: TextUntil, sink: Sink, note_python: _Note, note: _Note) -> Step[bool]:
    """Read from after the opening quote. An open string is never closed: the result is then false.

    `note_python` is told of the repairs that a string in Python would not have needed, and `note` of the others.
    """
    sink.write('"')
    while True:
        found = yield from scanner.copy(run, sink)
        if found.kind in (Kind.END, Kind.BREAK):
            return False
        text = scanner.spell(found)
        if found.kind is Kind.CLOSER:
            sink.write('"')
            return True
        if found.kind is Kind.DATA:
            sink.write(escaped(text))
            if text < " ":
                note_python("control_character")
        elif text.startswith("\\u"):
            whole = without_lone_escapes(text)  # strict decoders, such as the Anthropic SDK's, refuse half a character
            sink.write(whole)
            if whole != text:
                note("escape")
        else:
            sink.write(escaped(_unescape(text)))
            note_python("escape")


def _unescape(escape: str) -> str:
    """What a Python escape means. One that means nothing keeps its backslash, as in Python."""
    body = escape[1:]
    try:
        if body[:1] in ("x", "U"):
            char = chr(int(body[1:], 16))
            return escape if re.match(f"[{SURROGATES}]", char) else char
        if body[:1] == "N":
            return unicodedata.lookup(body[2:-1])
        return _LETTER_ESCAPES[body] if body in _LETTER_ESCAPES else chr(int(body, 8))
    except (KeyError, ValueError, OverflowError):
        return escape
