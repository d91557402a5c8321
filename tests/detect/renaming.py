"""Tomorrow's models: today's templates, with their markers spelled in other ways."""

import codecs
import json
import re

# A whole marker, or the start of a tag that has attributes.
_MARKER = re.compile(r"</?[|｜]?[A-Za-z][\w:|｜▁-]*[>= ]|\[/?[A-Z][A-Z_]+\]")


def other_words(marker, number):
    """`<tool_call>` becomes `<gbby_pnyy>`."""
    return codecs.encode(marker, "rot13")


def namespace(marker, number):
    """`<acme:tool_call>`."""
    return re.sub(r"(?=[A-Za-z])", "acme:" if marker[0] == "<" else "ACME_", marker, count=1)


def reserved_tokens(marker, number):
    """`<|reserved_3|>`, closed by `<|reserved_4|>`: nothing shows which markers belong together."""
    return f"<|reserved_{number}|>" if marker[-1] in ">]" else other_words(marker, number)


def other_brackets(marker, number):
    """`⟦tool_call⟧`."""
    return f"⟦{marker[1:-1]}⟧" if marker[-1] in ">]" else namespace(marker, number)


def square_brackets(marker, number):
    """`[X_TOOL_CALL]`."""
    if marker[-1] not in ">]":
        return namespace(marker, number)
    return re.sub(r"^\[(/?)", r"[\1X_", f"[{re.sub('[|｜▁:]', '_', marker[1:-1]).upper()}]")


STYLES = (other_words, namespace, reserved_tokens, other_brackets, square_brackets)


def markers_of(format):
    spelled = "\0".join([*format.literals(), *format.stop])
    return list(dict.fromkeys(_MARKER.findall(spelled)))


class Renaming:
    def __init__(self, markers, style):
        self.names = {marker: style(marker, number) for number, marker in enumerate(markers)}
        self._old = re.compile("|".join(map(re.escape, self.names)) or "(?!)")

    def text(self, text):
        return self._old.sub(lambda found: self.names[found[0]], text)

    def template(self, source):
        """Some templates put their markers together from parts, so the output is renamed as well as the source."""
        filters = " | ".join(f"replace('{_escaped(old)}', '{new}')" for old, new in self.names.items()) or "string"
        return f"{{% filter {filters} %}}{self.text(source.removesuffix(chr(10)))}{{% endfilter %}}"

    def case(self, case):
        return json.loads(self.text(json.dumps(case, ensure_ascii=False)))


def _escaped(marker):
    """A Jinja string that does not show the old marker to anyone who reads the source."""
    return f"\\u{ord(marker[0]):04x}{marker[1:]}"
