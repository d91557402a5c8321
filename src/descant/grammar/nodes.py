"""The small grammar that every dialect is written from.

Build nodes with the functions here: they fold `EMPTY` and `NOTHING` away, so that a writer never meets an option that
cannot be finished. No rule is left-recursive and nothing that repeats can be empty, since llama.cpp refuses both.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeAlias

from msgspec import Struct

# llama.cpp unrolls a counted repeat, and refuses one of 2,000. A greater count is relaxed.
MAX_COUNT = 1024
MAX_RULES = 20_000


class Literal(Struct, frozen=True):
    text: str


class Token(Struct, frozen=True):
    id: int


class Chars(Struct, frozen=True):
    """One character, from sorted, disjoint and inclusive ranges of code points."""

    ranges: tuple[tuple[int, int], ...]


class Sequence(Struct, frozen=True):
    items: tuple["Node", ...]


class Choice(Struct, frozen=True):
    options: tuple["Node", ...]


class Repeat(Struct, frozen=True):
    item: "Node"
    least: int
    most: int | None


class Rule(Struct, frozen=True):
    """A reference, by position, to one of a grammar's rules."""

    number: int


class Lexeme(Struct, frozen=True):
    """A word without tokens or rules, such as a number.

    It should match `also` too and hold none of `avoid`, as far as a dialect can say so.
    """

    body: "Node"
    also: "Node | None" = None
    avoid: tuple[str, ...] = ()


class ClientLark(Struct, frozen=True):
    """A custom tool's own Lark grammar."""

    definition: str


# What the characters of a string must match. None: anything.
Content: TypeAlias = Lexeme | ClientLark | None


class Text(Struct, frozen=True):
    """Text that holds none of `avoid`, and then `end`. It should match `content`, where a dialect can say so."""

    avoid: tuple[str, ...]
    end: str = ""
    content: Content = None


Node: TypeAlias = Literal | Token | Chars | Sequence | Choice | Repeat | Rule | Lexeme | Text

EMPTY = Sequence(())
NOTHING = Choice(())


def sequence(*parts: Node | str) -> Node:
    items: list[Node] = []
    for part in parts:
        if part == NOTHING:
            return NOTHING
        node = Literal(part) if isinstance(part, str) else part
        for item in node.items if isinstance(node, Sequence) else (node,):
            if isinstance(item, Literal) and items and isinstance(last := items[-1], Literal):
                items[-1] = Literal(last.text + item.text)
            elif item != Literal(""):
                items.append(item)
    return items[0] if len(items) == 1 else Sequence(tuple(items))


def choice(parts: Iterable[Node]) -> Node:
    options = dict.fromkeys(
        option for part in parts for option in (part.options if isinstance(part, Choice) else (part,))
    )
    if EMPTY in options:
        return optional(choice(option for option in options if option != EMPTY))
    return next(iter(options)) if len(options) == 1 else Choice(tuple(options))


def repeat(item: Node, least: int = 0, most: int | None = None) -> Node:
    if most is not None and most < least:
        return NOTHING
    if item == NOTHING:
        return NOTHING if least else EMPTY
    if item == EMPTY or most == 0:
        return EMPTY
    if least == most == 1:
        return item
    return Repeat(item, min(least, MAX_COUNT), None if most is None or most > MAX_COUNT else most)


def optional(item: Node) -> Node:
    return repeat(item, 0, 1)


def lexeme(body: Node | str, also: Node | None = None, avoid: tuple[str, ...] = ()) -> Node:
    node = sequence(body)
    return node if node in (EMPTY, NOTHING) else Lexeme(node, also, avoid)


def rebuild(node: Node, leaf: Callable[[Node], Node]) -> Node:
    """The same structure, with `leaf` applied to all that is not a sequence, a choice or a repeat."""
    match node:
        case Sequence(items):
            return sequence(*(rebuild(item, leaf) for item in items))
        case Choice(options):
            return choice(rebuild(option, leaf) for option in options)
        case Repeat(item, least, most):
            return repeat(rebuild(item, leaf), least, most)
        case _:
            return leaf(node)


def leaves(node: Node) -> list[Node]:
    match node:
        case Sequence(parts) | Choice(parts):
            return [leaf for part in parts for leaf in leaves(part)]
        case Repeat(item):
            return leaves(item)
        case _:
            return [node]


def can_be_empty(node: Node) -> bool:
    match node:
        case Sequence(items):
            return all(map(can_be_empty, items))
        case Choice(options):
            return any(map(can_be_empty, options))
        case Repeat(item, least):
            return not least or can_be_empty(item)
        case _:
            return False


class Grammar(Struct, frozen=True):
    start: Node
    rules: dict[int, Node]


class TooManyRulesError(Exception):
    pass


class Rules:
    """A grammar's rules while it is built. Bodies are made from a queue, so cycles and depth cost no stack."""

    def __init__(self) -> None:
        self._bodies: list[Node] = []
        self._known: dict[Hashable, Rule] = {}
        self._waiting: list[tuple[Rule, Callable[[], Node]]] = []
        self._ending: set[int] = set()

    def share(self, body: Node) -> Node:
        """A name for `body`, so that using it twice does not write it twice."""
        return body if body in (EMPTY, NOTHING) or isinstance(body, Rule) else self.define(body, lambda: body)

    def define(self, key: Hashable, make_body: Callable[[], Node]) -> Rule:
        if key not in self._known:
            if len(self._bodies) == MAX_RULES:
                raise TooManyRulesError
            self._known[key] = Rule(len(self._bodies))
            self._bodies.append(NOTHING)
            self._waiting.append((self._known[key], make_body))
        return self._known[key]

    def can_end(self, node: Node) -> bool:
        """Whether anything matches `node`. Nothing does where a schema contradicts itself or must nest for ever."""
        self._settle()
        return _can_end(node, self._ending)

    def finish(self, start: Node) -> Grammar:
        """The rules that `start` needs, less every option that can never end."""
        self._settle()
        grammar = Grammar(self._prune(start), {})
        unread = [grammar.start]
        while unread:
            for number in _references(unread.pop()):
                if number not in grammar.rules:
                    grammar.rules[number] = self._prune(self._bodies[number])
                    unread.append(grammar.rules[number])
        return grammar

    def _prune(self, node: Node) -> Node:
        return rebuild(node, lambda leaf: leaf if _can_end(leaf, self._ending) else NOTHING)

    def _settle(self) -> None:
        """Make the bodies that wait, and find which of them can end."""
        users: dict[int, list[int]] = {}
        doubtful: dict[int, None] = {}
        while self._waiting:
            rule, make_body = self._waiting.pop()
            self._bodies[rule.number] = make_body()
            doubtful[rule.number] = None
            for used in _references(self._bodies[rule.number]):
                users.setdefault(used, []).append(rule.number)
        while doubtful:
            number, _ = doubtful.popitem()
            if number not in self._ending and _can_end(self._bodies[number], self._ending):
                self._ending.add(number)
                doubtful.update(dict.fromkeys(users.get(number, ())))


def _references(node: Node) -> list[int]:
    return [leaf.number for leaf in leaves(node) if isinstance(leaf, Rule)]


def _can_end(node: Node, ending: set[int]) -> bool:
    match node:
        case Sequence(items):
            return all(_can_end(item, ending) for item in items)
        case Choice(options):
            return any(_can_end(option, ending) for option in options)
        case Repeat(item, least):
            return not least or _can_end(item, ending)
        case Rule(number):
            return number in ending
        case _:
            return True


def quantifier(node: Repeat) -> str:
    """A repeat's suffix, which all the dialects spell alike."""
    usual = {(0, 1): "?", (0, None): "*", (1, None): "+"}
    return usual.get((node.least, node.most), f"{{{node.least},{'' if node.most is None else node.most}}}")
