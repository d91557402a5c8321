"""Values in the syntaxes that have brackets: JSON, Python and Gemma's. Layout is fixed, so no model can loop on it."""

import json
from collections.abc import Callable
from typing import Any

from descant.grammar import containers
from descant.grammar.markers import Markers
from descant.grammar.nodes import (
    NOTHING,
    Chars,
    Content,
    Lexeme,
    Literal,
    Node,
    Rules,
    choice,
    lexeme,
    rebuild,
    repeat,
    sequence,
)
from descant.grammar.regexes import ANY_CHAR, holds, one_of, points, regex, without
from descant.grammar.shapes import Shape

_SHORT_ESCAPES = {"\\": "\\\\", "\b": "\\b", "\f": "\\f", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
# No surrogates: a lone one is not text, and what a pair stands for can be written as it is.
_CODE_ESCAPE = regex(r"\\u([0-9a-cA-CefEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}")
_NAME_START = Chars(((65, 90), (95, 95), (97, 122), (0xC0, 0xD6), (0xD8, 0xF6), (0xF8, 0x24F), (0x4E00, 0x9FA5)))
_NAME_PART = Chars(((48, 57), *_NAME_START.ranges))
_KEY_PART = Chars(((45, 46), *_NAME_PART.ranges))


class Json:
    comma, colon = ", ", ": "
    quotes = '"'

    def __init__(self, rules: Rules) -> None:
        self.rules = rules

    def value(self, shapes: list[Shape]) -> Node:
        return choice(self.of_shape(shape) for shape in shapes)

    def of_shape(self, shape: Shape) -> Node:
        return self.rules.define((self, shape), lambda: self._body(shape))

    def arguments(self, shape: Shape) -> Node:
        return self.members(shape, self._member)

    def constant(self, value: Any) -> Node:
        if isinstance(value, str):
            return self.string(Lexeme(sequence(value)))
        return lexeme(json.dumps(value))

    def string(self, content: Content) -> Node:
        # A client's Lark grammar is about the text before escaping, so it cannot be enforced on escaped text.
        content = content if isinstance(content, Lexeme) else Lexeme(repeat(ANY_CHAR))
        return lexeme(self._quoted(content.body), None if content.also is None else self._quoted(content.also))

    def key(self, name: str) -> Node:
        return self.constant(name)

    def other_key(self, taken: list[str]) -> Node:
        if not taken:
            return self.string(None)
        # Without escapes, which could spell a taken key in another way.
        plain = without(ANY_CHAR, [(0, 31), *points(self.quotes + "\\")])
        return lexeme(sequence(self.quotes[0], containers.other_key(taken, plain, plain), self.quotes[0]))

    def members(self, shape: Shape, member: Callable[[str | list[str], list[Shape]], Node]) -> Node:
        """`member` writes one from its key, or from the keys that it must not have."""
        named = list(shape.members())
        other = member([key for key, _, _ in named], shapes) if (shapes := shape.other_members()) else NOTHING
        nodes = {key: (member(key, shapes), required) for key, required, shapes in named}
        orders = self.orders(list(nodes))
        return choice(
            containers.members(self.rules, [nodes[key] for key in keys], other, self.comma) for keys in orders
        )

    def orders(self, keys: list[str]) -> list[list[str]]:
        return [keys]

    def _body(self, shape: Shape) -> Node:
        if shape.constants is not None:
            return choice(map(self.constant, shape.constants))
        match shape.kind:
            case "object":
                return sequence("{", self.members(shape, self._member), "}")
            case "array":
                return sequence("[", containers.items(self.rules, shape, self.value, self.comma), "]")
            case "string":
                return self.string(shape.string())
            case "boolean":
                return choice(map(self.constant, (True, False)))
            case "null":
                return self.constant(None)
            case _:
                return shape.number()

    def _member(self, key: str | list[str], shapes: list[Shape]) -> Node:
        return sequence(self.key(key) if isinstance(key, str) else self.other_key(key), self.colon, self.value(shapes))

    def _quoted(self, content: Node) -> Node:
        return choice(sequence(quote, _escaped(content, quote), quote) for quote in self.quotes)


class Python(Json):
    def __init__(self, rules: Rules, quote: str) -> None:
        super().__init__(rules)
        # `repr` turns to double quotes for a string that holds a single one.
        self.quotes = "'\"" if quote == "'" else '"'

    def arguments(self, shape: Shape) -> Node:
        return self.members(shape, self._keyword)

    def constant(self, value: Any) -> Node:
        return super().constant(value) if isinstance(value, str) else lexeme(repr(value))

    def _keyword(self, key: str | list[str], shapes: list[Shape]) -> Node:
        name = key if isinstance(key, str) else containers.other_key(key, _NAME_START, _NAME_PART)
        return sequence(lexeme(name), "=", self.value(shapes))


class Gemma(Json):
    comma, colon = ",", ":"

    def __init__(self, rules: Rules, markers: Markers, quote: str) -> None:
        super().__init__(rules)
        self._markers, self._quote = markers, quote
        self._avoid = markers.avoiding([quote])

    def constant(self, value: Any) -> Node:
        if not isinstance(value, str):
            return super().constant(value)
        if any(marker in value for marker in self._avoid):
            return NOTHING
        quote = self._markers.literal(self._quote)
        return sequence(quote, lexeme(value), quote)

    def string(self, content: Content) -> Node:
        return sequence(self._markers.literal(self._quote), self._markers.until(self._quote, self._avoid, content))

    def key(self, name: str) -> Node:
        return lexeme(name)

    def other_key(self, taken: list[str]) -> Node:
        return bare_key(taken)

    def orders(self, keys: list[str]) -> list[list[str]]:
        # Gemma's templates sort the keys, so that is the order that the model knows.
        return [keys, sorted(keys)]


def bare_key(taken: list[str]) -> Node:
    """Any key that is safe without quotes, but none of `taken`."""
    return lexeme(containers.other_key(taken, _NAME_PART, _KEY_PART))


def _escaped(content: Node, quote: str) -> Node:
    escapes = _SHORT_ESCAPES | {quote: "\\" + quote}

    def spelled(character: str) -> str:
        return escapes.get(character) or (character if character >= " " else f"\\u{ord(character):04x}")

    def leaf(node: Node) -> Node:
        if isinstance(node, Literal):
            return Literal("".join(map(spelled, node.text)))
        assert isinstance(node, Chars)
        options = [one_of(without(node, [(0, 31), *points(escapes)]))]
        options += [Literal(escape) for character, escape in escapes.items() if holds(node, character)]
        return choice([*options, _CODE_ESCAPE if node == ANY_CHAR else NOTHING])

    return rebuild(content, leaf)
