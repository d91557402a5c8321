"""One way to write a call, taken apart into its wrapper, its opener and its closer."""

from descant.formats import CallSpelling
from descant.formats.patterns import literals, split

_MEMBER_ROLES = {"name": "{name}", "arguments": "{arguments}", "parameters": "{arguments}", "type": "", "id": ""}


class SpellingParts:
    """One way to write a call, taken apart."""

    def __init__(self, spelling: CallSpelling) -> None:
        self.spelling = spelling
        # For a call that is a JSON object: each key's placeholder, or other text if the member is only markup.
        self.roles: dict[str, str] = {}
        if spelling.members:
            self.roles = _MEMBER_ROLES | spelling.members
            self.opener = "{"
            self.closer = ""
        else:
            self.opener, self.closer = split(spelling.call, "arguments")

        before, after = spelling.wrapper_ends
        self.is_list = before.rstrip().endswith("[") and after.lstrip().startswith("]")
        if self.is_list:  # the brackets are looked for apart from the wrapper
            before = before.rstrip()[:-1]
            after = after.lstrip()[1:]
        self.wrapper_opener = before
        self.wrapper_closer = after
        self.closes_each = spelling.wraps_each and bool(self.wrapper_closer.strip())
        self.has_wrapper = is_marked(self.wrapper_opener)
        # A call with no words of markup before it, as in `[f(x=1)]`, could as well be part of an answer.
        self.is_marked = self.has_wrapper or is_marked(self.opener)


def is_marked(pattern: str) -> bool:
    """Tell whether a pattern has fixed words, and not only punctuation."""
    return any(char.isalpha() for literal in literals(pattern) for char in literal)
