"""The members of an object and the items of an array, whatever syntax each one is written in."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from descant.grammar.nodes import EMPTY, NOTHING, Chars, Node, choice, optional, repeat, sequence
from descant.grammar.regexes import holds, one_of, points, without
from descant.grammar.rules import Rules
from descant.grammar.shapes import Shape

_LONGEST_KEY = 64  # that another key can begin with


def members(rules: Rules, named: list[tuple[Node, bool]], other: Node, separator: str) -> Node:
    """The `named` members in their order, less any that are not required, and then any number of `other`."""
    other = rules.share(other)
    others = rules.share(repeat(sequence(separator, other)))
    stretches = [_named(rules.share(node), required, separator) for node, required in named]
    whole = _join(rules, [*stretches, _Stretch(sequence(other, others), others, required=False)], separator)
    if not separator:
        return whole.following
    return whole.leading if whole.required else optional(whole.leading)


class _Stretch(NamedTuple):
    """Some members in a row."""

    leading: Node  # with none before them, and at least one present
    following: Node  # after another member
    required: bool


def _named(member: Node, required: bool, separator: str) -> _Stretch:
    separated = sequence(separator, member)
    return _Stretch(member, separated if required else optional(separated), required)


def _join(rules: Rules, stretches: list[_Stretch], separator: str) -> _Stretch:
    """By halves, so that a wide object makes neither a deep grammar nor a long one."""
    if len(stretches) == 1:
        return stretches[0]
    middle = len(stretches) // 2
    left, right = _join(rules, stretches[:middle], separator), _join(rules, stretches[middle:], separator)
    rest = rules.share(right.following) if separator else right.following
    leading = choice([sequence(left.leading, rest), NOTHING if left.required else right.leading])
    return _Stretch(leading, sequence(left.following, rest), left.required or right.required)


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


def other_key(taken: Collection[str], initial: Chars, later: Chars, avoid: tuple[str, ...] = ()) -> Node:
    """A key that is not in `taken`, so that a named member cannot come again with a value of another type.

    None of `avoid` can start where it parts from `taken`, because some dialects guard only the run after that.
    """
    starts = {marker[0] for marker in avoid}
    branches: dict[str, set[str]] = {"": set()}
    for key in taken:
        for length, character in enumerate(key[:_LONGEST_KEY]):
            if not holds(later if length else initial, character):
                break
            branches[key[:length]].add(character)
            if length + 1 < _LONGEST_KEY:
                branches.setdefault(key[: length + 1], set())
    options = []
    for prefix, followers in branches.items():
        leaving = sequence(one_of(without(later if prefix else initial, points(followers | starts))), repeat(later))
        options.append(sequence(prefix, choice([leaving, EMPTY]) if prefix and prefix not in taken else leaving))
    return choice(options)
