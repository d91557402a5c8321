"""Which names and keys a format can carry. Most write them without quotes, so the parser is the judge."""

import json
import re

from descant.core.conversation import Tool
from descant.core.reply import collect
from descant.formats import Format, write_turn
from descant.grammar.caching import sized_cache
from descant.parse import Parser

_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")


def name_reads_back(format: Format, name: str) -> bool:
    return bool(_PLAIN.fullmatch(name)) or _reads_back(format, name, "key")


def key_reads_back(format: Format, key: str) -> bool:
    return bool(_PLAIN.fullmatch(key)) or _reads_back(format, "tool", key)


@sized_cache(4_000_000)
def _reads_back(format: Format, name: str, key: str) -> bool:
    parser, arguments = Parser(format, [Tool(name)]), {key: "value"}
    calls = collect(parser.feed(write_turn(format, calls=[(name, arguments)])) + parser.finish("stop")).tool_calls
    return [(call.name, json.loads(call.arguments)) for call in calls if call.status == "ok"] == [(name, arguments)]
