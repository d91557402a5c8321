"""The images of a request, as the page may draw them, and the request without their base64."""

import base64
import binascii
import re
from typing import Any

from msgspec import Struct

from descant.trace.blobs import LONG_RUN, base64_in, digest_of, with_blobs_replaced

# An image is known by its first bytes and never by the type that it claims, so nothing that can hold a script passes.
_SIGNATURES = {
    "png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "jpeg": re.compile(rb"\xff\xd8\xff"),
    "gif": re.compile(rb"GIF8[79]a"),
    "webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_LONGEST_URL = 200  # characters that are shown of one


class Picture(Struct):
    title: str
    url: str  # always a data URL


class Album:
    """Holds each image once, however often it occurs."""

    def __init__(self) -> None:
        self.pictures: list[Picture] = []
        self._numbers: dict[str, int] = {}  # by digest

    def without_base64(self, value: Any) -> Any:
        """Copy JSON with a note in the place of each piece of base64, and keep those that are images."""
        return with_blobs_replaced(value, self._note)

    def number_of(self, digest: str) -> int | None:
        return self._numbers.get(digest)

    def add(self, blob: str) -> int | None:
        """Keep an image and give its number, or give None if the base64 holds none that may be drawn."""
        digest = digest_of(blob)
        if digest not in self._numbers:
            picture = _picture(blob, len(self.pictures))
            if picture is None:
                return None
            self._numbers[digest] = len(self.pictures)
            self.pictures.append(picture)
        return self._numbers[digest]

    def from_source(self, source: str) -> int | str:
        """Give the number of a message's image, or else a note that stands for it."""
        blob = base64_in(source)
        if blob is None:
            return f"[an image that this page does not load: {source[:_LONGEST_URL]}]"
        number = self.add(blob)
        return "[an image that is not PNG, JPEG, GIF or WebP]" if number is None else number

    def _note(self, blob: str) -> str:
        number = self.add(blob)
        if number is None:
            return _left_out(blob)
        return f"[{self.pictures[number].title}]"


def without_long_runs(text: str) -> str:
    return LONG_RUN.sub(lambda found: _left_out(found[0]), text)


def _left_out(blob: str) -> str:
    return f"[{len(blob):,} characters of base64]"


def _picture(blob: str, number: int) -> Picture | None:
    try:
        data = base64.b64decode(blob + "==")  # clients leave out the padding
    except (binascii.Error, ValueError):
        return None
    for kind, signature in _SIGNATURES.items():
        if signature.match(data):
            title = f"image {number + 1}: {kind.upper()}, {len(data):,} bytes"
            return Picture(title, f"data:image/{kind};base64,{base64.b64encode(data).decode()}")
    return None
