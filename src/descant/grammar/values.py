"""Values in the syntaxes that have brackets: JSON, Python and Gemma's. Layout is fixed, so no model can loop on it."""

import json
from collections.abc import Callable, Iterable
from functools import lru_cache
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
    choice,
    lexeme,
    rebuild,
    repeat,
    sequence,
)
from descant.grammar.regexes import ANY_CHAR, any_word, holds, one_of, points, regex, without
from descant.grammar.rules import Rules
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

    def __init__(self, rules: Rules, avoid: tuple[str, ...]) -> None:
        self.rules, self.avoid = rules, avoid  # `avoid`: what no string may hold

    def value(self, shapes: list[Shape]) -> Node:
        return choice(self.of_shape(shape) for shape in shapes)

    def of_shape(self, shape: Shape) -> Node:
        return self.rules.define((self, shape), lambda: self._body(shape))

    def arguments(self, shape: Shape) -> Node:
        return self.members(shape, self._member)

    def scalars(self, values: Iterable[Any]) -> Node:
        return lexeme(any_word(map(json.dumps, values)))

    def strings(self, values: list[str]) -> Node:
        return lexeme(self._quoted(any_word(values)))

    def string(self, content: Content) -> Node:
        # A Lark grammar that could not be read into nodes cannot be rewritten for escaped text.
        content = content if isinstance(content, Lexeme) else Lexeme(repeat(ANY_CHAR))
        also = None if content.also is None else self._quoted(content.also)
        return lexeme(self._quoted(content.body), also, self.avoid)

    def key(self, name: str) -> Node:
        return lexeme(self._quoted(sequence(name)))

    def other_key(self, taken: list[str]) -> Node:
        if not taken:
            return self.string(None)
        # Without escapes, which could spell a taken key in another way.
        plain = without(ANY_CHAR, [(0, 31), *points(self.quotes + "\\")])
        quote = self.quotes[0]
        return lexeme(sequence(quote, containers.other_key(taken, plain, plain, self.avoid), quote), avoid=self.avoid)

    def members(self, shape: Shape, member: Callable[[str | list[str], list[Shape]], Node]) -> Node:
        """`member` writes one from its key, or from the keys that it must not have."""
        named = list(shape.members())
        other = other_members(shape, [key for key, _, _ in named], member)
        nodes = {key: (member(key, shapes), required) for key, required, shapes in named}
        orders = self.orders(list(nodes))
        return choice(
            containers.members(self.rules, [nodes[key] for key in keys], other, self.comma) for keys in orders
        )

    def orders(self, keys: list[str]) -> list[list[str]]:
        return [keys]

    def _body(self, shape: Shape) -> Node:
        if shape.constants is not None:
            return (self.strings if shape.kind == "string" else self.scalars)(shape.constants)
        match shape.kind:
            case "object":
                return sequence("{", self.members(shape, self._member), "}")
            case "array":
                return sequence("[", containers.items(self.rules, shape, self.value, self.comma), "]")
            case "string":
                return self.string(shape.string())
            case "boolean":
                return self.scalars([True, False])
            case "null":
                return self.scalars([None])
            case _:
                return shape.number()

    def _member(self, key: str | list[str], shapes: list[Shape]) -> Node:
        return sequence(self.key(key) if isinstance(key, str) else self.other_key(key), self.colon, self.value(shapes))

    def _quoted(self, content: Node) -> Node:
        return choice(sequence(quote, _escaped(content, quote), quote) for quote in self.quotes)


class Python(Json):
    def __init__(self, rules: Rules, avoid: tuple[str, ...], markers: Markers, quote: str) -> None:
        super().__init__(rules, avoid)
        self._markers = markers
        # `repr` turns to double quotes for a string that holds a single one.
        self.quotes = "'\"" if quote == "'" else '"'

    def arguments(self, shape: Shape) -> Node:
        return self.members(shape, self._keyword)

    def scalars(self, values: Iterable[Any]) -> Node:
        return lexeme(any_word(map(repr, values)))

    def _keyword(self, key: str | list[str], shapes: list[Shape]) -> Node:
        if isinstance(key, str):
            return sequence(self._markers.key(key), "=", self.value(shapes))
        return sequence(lexeme(containers.other_key(key, _NAME_START, _NAME_PART)), "=", self.value(shapes))


class Gemma(Json):
    comma, colon = ",", ":"

    def __init__(self, rules: Rules, markers: Markers, quote: str) -> None:
        super().__init__(rules, markers.avoiding([quote]))
        self._markers, self._quote = markers, quote

    def strings(self, values: list[str]) -> Node:
        return self.string(raw_words(values, self.avoid))

    def string(self, content: Content) -> Node:
        return sequence(self._markers.literal(self._quote), self._markers.until(self._quote, self.avoid, content))

    def key(self, name: str) -> Node:
        return self._markers.key(name)

    def other_key(self, taken: list[str]) -> Node:
        return bare_key(taken)

    def orders(self, keys: list[str]) -> list[list[str]]:
        # Gemma's templates sort the keys, so that is the order that the model knows.
        return [keys, sorted(keys)]


def other_members(shape: Shape, taken: list[str], member: Callable[[str | list[str], list[Shape]], Node]) -> Node:
    """A member that the schema does not name. Its key is a plain word, or else one of the schema's examples."""
    shapes = shape.other_members()
    unusual = [key for key in shape.example_keys() if key not in taken and not (key.isascii() and key.isidentifier())]
    return choice([member(taken, shapes), *(member(key, shapes) for key in unusual)]) if shapes else NOTHING


def bare_key(taken: list[str]) -> Node:
    """Any key that is safe without quotes, but none of `taken`."""
    return lexeme(containers.other_key(taken, _NAME_PART, _KEY_PART))


def raw_words(words: list[str], avoid: tuple[str, ...]) -> Lexeme:
    """Any of the `words` that hold none of `avoid`."""
    return Lexeme(any_word(word for word in words if not any(marker in word for marker in avoid)))


@lru_cache(maxsize=256)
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
