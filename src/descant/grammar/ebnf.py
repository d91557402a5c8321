"""GBNF for llama.cpp, and the structural tag for xgrammar. Both read the same EBNF but for tokens and free text.

A structural tag's own nodes form a tree, which cannot share a rule or refer back to one. So the tag has a single node,
a `grammar`, and its size stays linear in the schemas'.
"""

import json
from abc import ABC, abstractmethod

from descant.grammar.nodes import (
    Chars,
    Choice,
    Grammar,
    Lexeme,
    Literal,
    Node,
    Repeat,
    Rule,
    Sequence,
    Text,
    Token,
    lexeme,
    quantifier,
    sequence,
)
from descant.grammar.regexes import ANY_CHAR, LAST_CHAR, points, without
from descant.grammar.runs import guarded, may_end_in_start_of, may_run_through


def write_gbnf(grammar: Grammar) -> str:
    return _Gbnf().source(grammar)


def write_structural_tag(grammar: Grammar) -> str:
    format = {"type": "grammar", "grammar": _Xgrammar().source(grammar)}
    return json.dumps({"type": "structural_tag", "format": format}, ensure_ascii=False)


class _Writer(ABC):
    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._texts: dict[tuple[str, ...], str] = {}
        self._lines: list[str] = []

    @abstractmethod
    def _token(self, token: int) -> str: ...

    @abstractmethod
    def _define_text(self, name: str, avoid: tuple[str, ...]) -> list[str]:
        """The rules for text that holds none of `avoid`."""

    def source(self, grammar: Grammar) -> str:
        bodies = {"root": grammar.start} | {f"r{number}": body for number, body in grammar.rules.items()}
        lines = [f"{name} ::= {self._expression(body)}" for name, body in bodies.items()]
        return "\n".join(lines + self._lines) + "\n"

    def _name(self, definition: str) -> str:
        if definition not in self._names:
            self._names[definition] = f"w{len(self._names)}"
            self._lines.append(f"{self._names[definition]} ::= {definition}")
        return self._names[definition]

    def _expression(self, node: Node) -> str:
        match node:
            case Literal(text) | Lexeme(Literal(text)):
                return _string(text)
            case Token(token):
                return self._token(token)
            case Chars():
                return _class(node)
            case Rule(number):
                return f"r{number}"
            case Sequence(items):
                return " ".join(map(self._expression, items)) or '""'
            case Choice(options):
                return f"({' | '.join(map(self._expression, options))})"
            case Repeat(item):
                # llama.cpp multiplies the counts of repeats that are nested without a name, and limits the product.
                inside = self._expression(item)
                return (inside if isinstance(item, Chars | Rule) else self._name(inside)) + quantifier(node)
            case Lexeme(body, _, avoid):
                return self._name(self._expression(guarded(body, avoid) if avoid else body))
            case Text():
                return self._text(node)

    def _can_enforce(self, content: Node, text: Text) -> bool:
        """Content that could run on through its closer would free all that follows, so it is left to the validator."""
        return not any(may_run_through(content, marker) for marker in text.avoid)

    def _text(self, node: Text) -> str:
        if isinstance(node.content, Lexeme):
            content = guarded(node.content.body, node.avoid)
            if self._can_enforce(content, node):
                return self._expression(sequence(lexeme(content), node.end))
        if node.avoid not in self._texts:
            self._texts[node.avoid] = f"text{len(self._texts)}"
            self._lines += self._define_text(self._texts[node.avoid], node.avoid)
        return self._texts[node.avoid] + (f" {_string(node.end)}" if node.end else "")


class _Xgrammar(_Writer):
    def _token(self, token: int) -> str:
        return self._name(f"Token({token})")

    def _define_text(self, name: str, avoid: tuple[str, ...]) -> list[str]:
        return [f"{name} ::= TagDispatch(excludes=({', '.join(map(_string, avoid))}))"]


class _Gbnf(_Writer):
    def _token(self, token: int) -> str:
        return f"<[{token}]>"

    def _can_enforce(self, content: Node, text: Text) -> bool:
        # llama.cpp offers a closing token too early if the start of its spelling would complete the content, and
        # aborts when the model takes it.
        early = not text.end and any(may_end_in_start_of(content, marker) for marker in text.avoid)
        return not early and super()._can_enforce(content, text)

    def _define_text(self, name: str, avoid: tuple[str, ...]) -> list[str]:
        """An Aho-Corasick automaton: a rule for each start of a marker that the text so far may end in."""
        followers: dict[str, set[str]] = {"": set()}
        for marker in avoid:
            for length, character in enumerate(marker):
                followers.setdefault(marker[:length], set()).add(character)
        names = {start: f"{name}-{position}" if start else name for position, start in enumerate(followers)}
        lines = []
        for start, own_name in names.items():
            moves = _moves(start, followers, avoid)
            options = [f"{_string(character)} {names[to]}" for character, to in moves.items() if to is not None]
            options.append(f"{_class(without(ANY_CHAR, points(moves)))} {name}")
            lines.append(f'{own_name} ::= {" | ".join(options)} | ""')
        return lines


def _moves(start: str, followers: dict[str, set[str]], avoid: tuple[str, ...]) -> dict[str, str | None]:
    """The longest start of a marker that each next character leads to, or None where it would finish a marker."""
    moves: dict[str, str | None] = {}
    for cut in range(len(start) + 1):
        for character in sorted(followers.get(start[cut:], ())):
            moves.setdefault(character, None if (start + character).endswith(avoid) else start[cut:] + character)
    return moves


def _string(text: str) -> str:
    return '"' + "".join(c if c >= " " and c not in '"\\\x7f' else _character(ord(c)) for c in text) + '"'


def _class(chars: Chars) -> str:
    others = without(ANY_CHAR, chars.ranges).ranges
    negated = bool(others) and others[-1][1] < 128 and chars.ranges[-1][1] == LAST_CHAR
    ranges = others if negated else chars.ranges
    return f"[{'^' * negated}{''.join('-'.join(map(_character, sorted({*ends}))) for ends in ranges)}]"


def _character(point: int) -> str:
    if point < 128 and chr(point).isalnum():
        return chr(point)
    return f"\\u{point:04x}" if point <= 0xFFFF else f"\\U{point:08x}"
