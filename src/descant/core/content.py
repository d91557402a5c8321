"""What a message holds: text, and images at places in that text."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace


class Image(Struct, frozen=True):
    """`source` is whatever the client sent. Once the image has a `digest`, it is a data URL that was checked."""

    source: str
    param: str  # its path in the request, for errors
    at: int = 0  # how many characters of its message's text come before it
    digest: str = ""


class PromptImage(Struct, frozen=True):
    """An image of a prompt. `token_ids[start:stop]` is the one placeholder that stands for it."""

    url: str
    start: int
    stop: int

    @property
    def base64(self) -> str:
        return self.url.partition(",")[2]


class Content(NamedTuple):
    text: str = ""
    images: tuple[Image, ...] = ()

    def parts(self) -> Iterator[str | Image]:
        """Yield the images, and the pieces of text around them, in order."""
        start = 0
        for image in self.images:
            if self.text[start : image.at]:
                yield self.text[start : image.at]
            yield image
            start = image.at
        if self.text[start:]:
            yield self.text[start:]


def joined(contents: Iterable[Content], between: str = "\n") -> Content:
    """Put contents in a row. `between` goes only between two texts, since templates write nothing beside an image."""
    texts: list[str] = []
    images: list[Image] = []
    length = 0
    follows_text = False
    for content in contents:
        starts_with_image = bool(content.images) and content.images[0].at == 0
        if follows_text and not starts_with_image:
            texts.append(between)
            length += len(between)
        images += (replace(image, at=length + image.at) for image in content.images)
        texts.append(content.text)
        length += len(content.text)
        follows_text = not content.images or content.images[-1].at < len(content.text)
    return Content("".join(texts), tuple(images))


def omitted(medium: str) -> Content:
    """Write the note that stands for something which the model cannot be shown."""
    return Content(f"[{medium} omitted: this model reads only text]")
