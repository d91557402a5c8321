"""The small grammar that every dialect is written from.

Build nodes with the functions here: they fold `EMPTY` and `NOTHING` away, so that a writer never meets an option that
cannot be finished. No rule is left-recursive and nothing that repeats can be empty, since llama.cpp refuses both.
"""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from msgspec import Struct

from descant.grammar.effort import count_node

# llama.cpp unrolls a counted repeat, and refuses one of 2,000. A greater count is relaxed.
MAX_COUNT = 1024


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

    It should match `also` too and hold none of `avoid`, as far as a dialect can say so. `followers` are the
    only characters that can come next, if those are known.
    """

    body: "Node"
    also: "Node | None" = None
    avoid: tuple[str, ...] = ()
    followers: str = ""


class ClientLark(Struct, frozen=True):
    """A custom tool's own Lark grammar."""

    definition: str


# What the characters of a string must match. None: anything.
Content: TypeAlias = Lexeme | ClientLark | None


class Text(Struct, frozen=True):
    """Text that holds none of `avoid`, and then `end`. It should match `content`, where a dialect can say so.

    `escapes` may stand anywhere in the text, although they start with one of `avoid`. `followed_by` is how
    whatever comes next must start, if that is known.
    """

    avoid: tuple[str, ...]
    end: str = ""
    content: Content = None
    escapes: tuple["Node", ...] = ()
    followed_by: "Node | None" = None


Node: TypeAlias = Literal | Token | Chars | Sequence | Choice | Repeat | Rule | Lexeme | Text

EMPTY = Sequence(())
NOTHING = Choice(())


def sequence(*parts: Node | str) -> Node:
    """Match the parts one after another. Inner sequences are flattened, and literals that meet are joined."""
    count_node()
    flat: list[Node] = []
    for part in parts:
        if isinstance(part, str):
            flat.append(Literal(part))
        elif isinstance(part, Sequence):
            flat += part.items
        elif part == NOTHING:
            return NOTHING
        else:
            flat.append(part)

    items: list[Node] = []
    for item in flat:
        if not isinstance(item, Literal):
            items.append(item)
        elif items and isinstance(items[-1], Literal):
            items[-1] = Literal(items[-1].text + item.text)
        elif item.text:
            items.append(item)
    if len(items) == 1:
        return items[0]
    return Sequence(tuple(items))


def choice(parts: Iterable[Node]) -> Node:
    """Match any one of the parts. Inner choices are flattened, and each option is kept once."""
    count_node()
    flat: list[Node] = []
    for part in parts:
        flat += options_of(part)
    options = dict.fromkeys(flat)
    if EMPTY in options:
        return optional(choice(option for option in options if option != EMPTY))
    if len(options) == 1:
        return flat[0]
    return Choice(tuple(options))


def options_of(node: Node) -> tuple[Node, ...]:
    """List the options of a choice. Any other node is its own only option."""
    if isinstance(node, Choice):
        return node.options
    return (node,)


def repeat(item: Node, least: int = 0, most: int | None = None) -> Node:
    """Match `item` from `least` to `most` times. A `most` of None sets no limit."""
    if most is not None and most < least:
        return NOTHING
    if item == NOTHING and least:
        return NOTHING
    if item in (NOTHING, EMPTY) or most == 0:
        return EMPTY
    if least == most == 1:
        return item
    if most is not None and most > MAX_COUNT:
        most = None
    return Repeat(item, min(least, MAX_COUNT), most)


def optional(item: Node) -> Node:
    return repeat(item, 0, 1)


def lexeme(body: Node | str, also: Node | None = None, avoid: tuple[str, ...] = (), followers: str = "") -> Node:
    node = sequence(body)
    if node in (EMPTY, NOTHING):
        return node
    return Lexeme(node, also, avoid, followers)


def rebuild(node: Node, leaf: Callable[[Node], Node]) -> Node:
    """Build the same structure, with `leaf` applied to all that is not a sequence, a choice or a repeat."""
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
    """List all in `node` that is not a sequence, a choice or a repeat."""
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


def quantifier(node: Repeat) -> str:
    """Write a repeat's suffix, which all the dialects spell alike."""
    match node.least, node.most:
        case 0, 1:
            return "?"
        case 0, None:
            return "*"
        case 1, None:
            return "+"
        case least, None:
            return f"{{{least},}}"
        case _:
            return f"{{{node.least},{node.most}}}"
