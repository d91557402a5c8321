"""Checks that an inline image is whole and within the limits, so that an engine never meets a broken one.

An agent sends every screenshot again with each turn. So an image is decoded once, and known by its digest after that.
"""

import base64
import io
import re
from functools import lru_cache

import xxhash
from msgspec.structs import replace

from descant.config import flag
from descant.core.apart import TooCostlyError, apart
from descant.core.bulk import join_gradually
from descant.core.content import Image
from descant.core.portions import portions_of
from descant.errors import RequestError

MOST_PIXELS = 50_000_000

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_HEAD = re.compile(r"data:[^,]{0,256};base64,", re.IGNORECASE)
_MOST_REMEMBERED = 65536
_MOST_CONVERTED = 32
_PIXELS_IN_PLACE = 4_000_000
_ENCODED_AT_ONCE = 3 << 14  # bytes; base64 writes three together


class BrokenImageError(RequestError):
    """The data is no whole image, as opposed to one past a limit."""


class ImageChecker:
    """Safe to share between threads."""

    def __init__(self, max_bytes: int, *, converts_webp: bool) -> None:
        self._max_bytes = max_bytes
        self._converts_webp = converts_webp
        self._ready: set[str] = set()  # the digests of images that an engine can take as they are

    def checked(self, image: Image, scope: str) -> Image:
        """Give the image with its digest, as a plain data URL that states its real type."""
        # The digest is quick, but not proof against forgery. So one client's never counts for another.
        hasher = xxhash.xxh3_128(seed=xxhash.xxh3_64_intdigest(scope.encode()))
        for portion in portions_of(image.source):
            hasher.update(portion.encode())
        digest = hasher.hexdigest()
        if digest in self._ready:
            return replace(image, digest=digest)
        url = self._plain_url(image)
        if url == image.source:
            if len(self._ready) >= _MOST_REMEMBERED:
                self._ready.clear()
            self._ready.add(digest)
        return replace(image, source=url, digest=digest)

    def _plain_url(self, image: Image) -> str:
        head = _HEAD.match(image.source)
        if head is None:
            raise RequestError("an inline image must look like data:image/png;base64,...", param=image.param)
        try:
            data = _from_base64(image.source, head.end())
        except ValueError:
            raise BrokenImageError("the image's data is not valid base64", param=image.param) from None
        if len(data) > self._max_bytes:
            raise too_large(image, self._max_bytes)
        media_type = _media_type(data, image.param)
        if media_type == "image/webp" and self._converts_webp:
            return data_url(_as_png(data), "image/png")
        return data_url(data, media_type)


def data_url(data: bytes, media_type: str) -> str:
    starts = range(0, len(data), _ENCODED_AT_ONCE)
    encoded = [base64.b64encode(data[start : start + _ENCODED_AT_ONCE]).decode() for start in starts]
    return join_gradually([f"data:{media_type};base64,", *encoded])


def _from_base64(text: str, start: int) -> bytes:
    """Decode a portion at a time, since that holds the GIL."""
    digits = join_gradually(["".join(portion.split()) for portion in portions_of(text, start)])
    return b"".join([base64.b64decode(portion, validate=True) for portion in portions_of(digits)])


def too_large(image: Image, max_bytes: int) -> RequestError:
    return RequestError(f"the image is over {max_bytes} bytes ({flag('max_image_bytes')})", param=image.param)


def _media_type(data: bytes, param: str) -> str:
    """A few kilobytes can stand for 200 MB of pixels. A helper process gives that memory back."""
    try:
        return _decoded_type(data, param, _PIXELS_IN_PLACE) or apart(_decoded_type, data, param, MOST_PIXELS)
    except TooCostlyError as error:
        raise RequestError(f"the image cannot be decoded: {error}", param=param) from None


def _decoded_type(data: bytes, param: str, most_decoded: int) -> str:
    """Decode all of an image, since only that shows whether it is whole, and give its media type.

    An image of more pixels than `most_decoded` is left alone, and has no type.
    """
    import PIL.Image  # in the thread of the first check, so that a server that gets no images does not hold it

    try:
        with PIL.Image.open(io.BytesIO(data), formats=_FORMATS) as picture:
            if picture.width * picture.height > MOST_PIXELS:
                raise PIL.Image.DecompressionBombError
            if picture.width * picture.height > most_decoded:
                return ""
            picture.load()
            return "image/jpeg" if picture.format == "MPO" else f"image/{str(picture.format).lower()}"
    except PIL.Image.DecompressionBombError:
        raise RequestError(f"the image has more than {MOST_PIXELS} pixels", param=param) from None
    except PIL.UnidentifiedImageError:
        raise BrokenImageError("the image is not a PNG, JPEG, GIF or WebP file", param=param) from None
    except (OSError, SyntaxError, ValueError, EOFError):
        raise BrokenImageError("the image is damaged or cut short", param=param) from None


@lru_cache(_MOST_CONVERTED)
def _as_png(data: bytes) -> bytes:
    import PIL.Image

    converted = io.BytesIO()
    with PIL.Image.open(io.BytesIO(data)) as picture:
        picture.save(converted, "PNG", compress_level=1)
    return converted.getvalue()
