"""Encodes JSON without holding the GIL for long. The encoder holds it from the first byte to the last."""

from msgspec.json import encode

from descant.core.portions import PORTION, portions_of

# A weight is the number of characters that would take as long to encode.
_LIGHT = 1 << 20
_MEMBER_WEIGHT = 4
_BIT_WEIGHT = 3  # of a long number, whose time grows with the square of its digits
_SHORT_BITS = 64


def weigh(value: object, limit: int) -> int:
    """Give the weight of a value, or stop counting once that is over the limit."""
    weight = 0
    unweighed = [value]
    while unweighed and weight <= limit:
        member = unweighed.pop()
        if isinstance(member, str):
            weight += len(member)
        elif isinstance(member, dict):
            weight += _MEMBER_WEIGHT * len(member)
            unweighed += member.keys()
            unweighed += member.values()
        elif isinstance(member, list):
            weight += _MEMBER_WEIGHT * len(member)
            unweighed += member
        elif isinstance(member, int) and member.bit_length() > _SHORT_BITS:
            weight += _BIT_WEIGHT * member.bit_length()
    return weight


def encode_gradually(value: object) -> bytes:
    """Give the bytes that msgspec would, but let other threads run meanwhile. All keys must be strings."""
    if weigh(value, _LIGHT) <= _LIGHT:
        return encode(value)
    output = _Output()
    _write(value, output)
    return output.joined()


class _Output:
    """One buffer would hold the GIL whenever it grew. To join bytes does not."""

    def __init__(self) -> None:
        self._portions: list[bytes] = []
        self._rest = bytearray()

    def write(self, data: bytes) -> None:
        self._rest += data
        if len(self._rest) > PORTION:
            self._portions.append(bytes(self._rest))
            self._rest.clear()

    def joined(self) -> bytes:
        return b"".join([*self._portions, bytes(self._rest)])


def _write(value: object, output: _Output) -> None:
    if isinstance(value, str):
        _write_text(value, output)
    elif isinstance(value, dict):
        _write_object(value, output)
    elif isinstance(value, list):
        _write_array(value, output)
    else:
        output.write(encode(value))


def _write_text(text: str, output: _Output) -> None:
    output.write(b'"')
    for portion in portions_of(text):
        output.write(encode(portion)[1:-1])
    output.write(b'"')


def _write_object(members: dict[str, object], output: _Output) -> None:
    output.write(b"{")
    for place, (key, member) in enumerate(members.items()):
        if place:
            output.write(b",")
        _write_text(key, output)
        output.write(b":")
        _write(member, output)
    output.write(b"}")


def _write_array(members: list[object], output: _Output) -> None:
    output.write(b"[")
    for place, member in enumerate(members):
        if place:
            output.write(b",")
        _write(member, output)
    output.write(b"]")
