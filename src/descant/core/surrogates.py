"""The surrogate code points, and what each of them means inside Descant.

Real text never holds a surrogate, since UTF-8 cannot carry one. So Descant uses them for what a client or a model must
not be able to write: the control tokens in a prompt or in a model's output, and the end of that output.

A Python string can hold them all the same, because JSON can spell half of a character. Text from outside therefore
passes through `without_surrogates` before it meets any of the code points below.
"""

import re

from descant.core.portions import portions_of

SURROGATES = "\ud800-\udfff"  # for a character class

# The parser's share: see parse/marks.py.
STOP = "\ud800"  # the turn ended normally
TRUNCATED = "\ud801"  # the token limit ended the turn
PARSER_MARKS = range(0xD802, 0xD880)  # one for each control token that a format uses

# The prompt's share: see prompt/marks.py.
CONTINUE_HERE = "\ud880"  # where a message ends that the model is to continue
PROMPT_MARKS = range(0xD881, 0xE000)  # one for each control token that a template writes

_ESCAPE = re.compile(r"\\(?:\\|u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|(?P<lone>u(?i:d[89a-f][0-9a-f]{2})))")


def without_surrogates(text: str) -> str:
    """Join each pair of surrogates into its character, and replace each lone one by U+FFFD."""
    if text.isascii():
        return text
    try:
        for portion in portions_of(text):  # encoding holds the GIL
            portion.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def without_lone_escapes(json_text: str) -> str:
    """Replace each escape in JSON that spells half a character by that of U+FFFD. Strict decoders refuse those."""
    return _ESCAPE.sub(lambda found: "\\ufffd" if found["lone"] else found[0], json_text)


def ends_with_high_half(text: str) -> bool:
    """Tell whether the last character is the first half of a pair, which more text could complete."""
    return "\ud800" <= text[-1:] <= "\udbff"
