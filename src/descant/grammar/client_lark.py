"""A custom tool's Lark grammar, read into nodes.

A grammar without recursion is one regular expression. In that form it can be escaped into a JSON string and written
in every dialect, whereas Lark as it came only suits llguidance and a format with raw values.
"""

import json
import re

from descant.grammar.caching import sized_cache
from descant.grammar.nodes import Node, can_be_empty, choice, optional, repeat, sequence
from descant.grammar.regexes import client_regex, is_too_large

_WORD = re.compile(
    r"""[ \t\r]* (?: (?:\#|//) .* )? (?: (
        "(?:[^"\\\n]|\\.)*" (?:\.\."(?:[^"\\\n]|\\.)*")? i?
      | /(?:[^/\\\n]|\\.)+/ [a-z]*
      | \{\d+(?:,\d*)?\} | -> | [%\w][\w.-]* | [\S\n]
    ) | \Z )""",
    re.VERBOSE,
)
_COUNTS = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_COMMON = {
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(\r?\n)+",
    "WS": r"[ \t\f\r\n]+",
    "WS_INLINE": r"[ \t]+",
    "DIGIT": r"\d",
    "HEXDIGIT": r"[0-9a-fA-F]",
    "INT": r"\d+",
    "SIGNED_INT": r"[+-]?\d+",
    "LETTER": r"[a-zA-Z]",
    "WORD": r"[a-zA-Z]+",
    "CNAME": r"[a-zA-Z_]\w*",
}
_MOST_WORDS = 5000  # read in all, counting a rule again at each use
_MAX_DEPTH = 60


class _IrregularError(Exception):
    pass


@sized_cache(100_000)
def regular_lark(definition: str) -> Node | None:
    """What a valid grammar matches. None if it is recursive or huge, or uses `%ignore` or one of the rarer forms."""
    try:
        node = _Reader(definition).rule("start", 0)
    except _IrregularError:
        return None
    return None if is_too_large(node) else node


class _Reader:
    def __init__(self, definition: str) -> None:
        self._rules: dict[str, list[str]] = {}
        self._budget = _MOST_WORDS
        for line in _statements(definition):
            match line:
                case ["%import", name] if (short := name.removeprefix("common.")) in _COMMON:
                    self._rules[short] = [f"/{_COMMON[short]}/"]
                case [name, ":", *body] | ["?" | "!", name, ":", *body]:
                    self._rules[name.partition(".")[0]] = body
                case _:
                    raise _IrregularError

    def rule(self, name: str, depth: int) -> Node:
        if name not in self._rules:
            raise _IrregularError
        return self._options([")", *reversed(self._rules[name])], depth)

    def _options(self, words: list[str], depth: int) -> Node:
        """Read up to a closing bracket. `words` is a stack."""
        options: list[list[Node]] = [[]]
        while (word := words.pop()) not in (")", "]"):
            self._budget -= 1
            if self._budget < 0 or depth > _MAX_DEPTH:
                raise _IrregularError
            if word == "|":
                options.append([])
            elif word == "->":
                words.pop()  # an alias only names a tree's node
            elif word in _COUNTS or (word[0] == "{" and word[1:]):
                options[-1].append(_repeated(options[-1].pop(), word))
            else:
                options[-1].append(self._atom(word, words, depth + 1))
        return choice(sequence(*items) for items in options)

    def _atom(self, word: str, words: list[str], depth: int) -> Node:
        if word in ("(", "["):
            group = self._options(words, depth)
            return group if word == "(" else optional(group)
        if word[0] not in '"/':
            return self.rule(word, depth)
        if (node := client_regex(_pattern(word), anchored=True)) is None:
            raise _IrregularError
        return node


def _statements(definition: str) -> list[list[str]]:
    statements: list[list[str]] = [[]]
    for word in filter(None, _WORD.findall(definition)):
        if word == "\n":
            statements += [[]] if statements[-1] else []
            continue
        if word == "|" and not statements[-1] and len(statements) > 1:
            statements.pop()
        statements[-1].append(word)
    return [statement for statement in statements if statement]


def _pattern(word: str) -> str:
    """A string, a range or a regex, as a regex."""
    body, _, flags = word[1:].rpartition(word[0])
    if flags not in ("", "s"):
        raise _IrregularError
    if word[0] == "/":
        return f"(?s){body}" if flags else body
    try:
        ends = [re.escape(json.loads(string)) for string in re.findall(r'"(?:[^"\\]|\\.)*"', word)]
    except ValueError:
        raise _IrregularError from None
    return ends[0] if len(ends) == 1 else f"[{'-'.join(ends)}]"


def _repeated(item: Node, word: str) -> Node:
    counts = word.strip("{}").split(",")
    least, most = _COUNTS.get(word) or (int(counts[0]), int(counts[-1]) if counts[-1] else None)
    if most != 1 and can_be_empty(item):
        raise _IrregularError
    return repeat(item, least, most)
