"""A grammar's rules while it is built."""

from collections.abc import Callable, Hashable

from descant.grammar.nodes import EMPTY, NOTHING, Choice, Grammar, Node, Repeat, Rule, Sequence, leaves, rebuild

_MOST_RULES = 20_000
# llguidance follows references on the native stack, and ends the process if that overflows.
_MOST_NESTED = 250


class TooLargeError(Exception):
    """A grammar that would cost too much to build, or that an engine could not take."""


class Rules:
    """Bodies are made from a queue, so cycles and depth cost no stack."""

    def __init__(self, *, lean: bool) -> None:
        self.lean = lean  # whether to spend rules only on what the schemas demand, and none on the model's freedom
        self._bodies: list[Node] = []
        self._known: dict[Hashable, Rule] = {}
        self._waiting: list[tuple[Rule, Callable[[], Node]]] = []
        self._ending: set[int] = set()

    def __len__(self) -> int:
        return len(self._bodies)

    def share(self, body: Node) -> Node:
        """Give `body` a name, so that using it twice does not write it twice."""
        if body in (EMPTY, NOTHING) or isinstance(body, Rule):
            return body
        return self.define(body, lambda: body)

    def define(self, key: Hashable, make_body: Callable[[], Node]) -> Rule:
        """Give the rule for `key`. The body of a new one is made later, so it may refer to itself."""
        if key not in self._known:
            if len(self._bodies) == _MOST_RULES:
                raise TooLargeError(f"the schemas need more than {_MOST_RULES:,} rules")
            self._known[key] = Rule(len(self._bodies))
            self._bodies.append(NOTHING)
            self._waiting.append((self._known[key], make_body))
        return self._known[key]

    def can_end(self, node: Node) -> bool:
        """Say whether anything matches `node`. Nothing does if a schema contradicts itself or must nest for ever."""
        self._settle()
        return _can_end(node, self._ending)

    def finish(self, start: Node) -> Grammar:
        """Make a grammar of the rules that `start` needs, less every option that can never end."""
        self._settle()
        grammar = Grammar(self._prune(start), {})
        path = [iter(_references(grammar.start))]
        while path:
            if len(path) > _MOST_NESTED:
                raise TooLargeError("a schema nests too deeply")
            number = next(path[-1], None)
            if number is None:
                path.pop()
            elif number not in grammar.rules:
                grammar.rules[number] = self._prune(self._bodies[number])
                path.append(iter(_references(grammar.rules[number])))
        return grammar

    def _prune(self, node: Node) -> Node:
        return rebuild(node, self._unless_endless)

    def _unless_endless(self, leaf: Node) -> Node:
        if _can_end(leaf, self._ending):
            return leaf
        return NOTHING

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
        # In rounds, so that a long rule is not read again for each one of its parts.
        while doubtful:
            this_round, doubtful = doubtful, {}
            for number in reversed(this_round):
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
