"""The members of an object and the items of an array, whatever syntax each one is written in."""

from collections.abc import Callable, Collection

from descant.grammar.nodes import EMPTY, Chars, Node, Rules, choice, optional, repeat, sequence
from descant.grammar.regexes import holds, one_of, points, without
from descant.grammar.shapes import Shape


def members(rules: Rules, named: list[tuple[Node, bool]], other: Node, separator: str) -> Node:
    """The `named` members in their order, less any that are not required, and then any number of `other`."""
    other = rules.share(other)
    # Built from the end. `after` is what may follow a member, and `first` is the same when none has come yet.
    after = rules.share(repeat(sequence(separator, other)))
    first = optional(sequence(other, after))
    for node, required in reversed(named):
        member = rules.share(node)
        present, separated = sequence(member, after), sequence(separator, member)
        after = rules.share(sequence(separated if required else optional(separated), after))
        first = rules.share(present if required else choice([present, first])) if separator else after
    return first


def items(rules: Rules, shape: Shape, item: Callable[[list[Shape]], Node], separator: str) -> Node:
    fixed, later = shape.items()
    least, most = shape.counts("Items")
    nodes = [rules.share(item(shapes)) for shapes in (fixed or [later])[:most]]
    more = sequence(separator, rules.share(item(later)))
    rest = repeat(more, max(least - len(nodes), 0), None if most is None else most - len(nodes))
    for position, node in reversed(list(enumerate(nodes))):
        rest = sequence(separator if position else "", node, rest)
        rest = rules.share(rest if position < least else optional(rest))
    return rest


def other_key(taken: Collection[str], initial: Chars, later: Chars) -> Node:
    """A key that is not in `taken`, so that a named member cannot come again with a value of another type."""
    branches: dict[str, set[str]] = {"": set()}
    for key in taken:
        for length, character in enumerate(key):
            if not holds(later if length else initial, character):
                break
            branches[key[:length]].add(character)
            branches.setdefault(key[: length + 1], set())
    options = []
    for prefix, followers in branches.items():
        leaving = sequence(one_of(without(later if prefix else initial, points(followers))), repeat(later))
        options.append(sequence(prefix, choice([leaving, EMPTY]) if prefix and prefix not in taken else leaving))
    return choice(options)
