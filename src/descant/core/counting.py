"""Counts the values in JSON without decoding it, which can make 100 bytes of 3."""

from descant.core.portions import portions_of

_PUNCTUATION = b",[{"
_ALL_ELSE = bytes(set(range(256)) - set(_PUNCTUATION))


def holds_more_values(json_text: bytes, limit: int) -> bool:
    return has_more_punctuation(json_text, limit) and count_values(json_text) > limit


def has_more_punctuation(json_text: bytes, limit: int) -> bool:
    """This is quicker to find out, and is true of any JSON that has more values."""
    return len(json_text) > limit and sum(map(_count_punctuation, portions_of(json_text))) > limit


def count_values(json_text: bytes) -> int:
    """Count the commas and opening brackets outside strings."""
    count = 0
    quotes = 0
    open_escape = b""
    for portion in portions_of(json_text):
        text = (open_escape + portion).replace(b"\\\\", b"").replace(b'\\"', b"")
        open_escape = b"\\" if text.endswith(b"\\") else b""
        pieces = text.split(b'"')
        count += _count_punctuation(b"".join(pieces[quotes % 2 :: 2]))
        quotes += len(pieces) - 1
    return count


def _count_punctuation(text: bytes) -> int:
    """To find that there is none, as in an image, is much quicker than to count."""
    if not any(character in text for character in _PUNCTUATION):
        return 0
    return len(text.translate(None, _ALL_ELSE))
