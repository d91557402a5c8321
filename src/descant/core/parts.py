"""The parts of a message's content, in the shape of any of the three APIs. Whatever holds text is read as text."""

import base64
import json
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

from descant.core.content import Content, Image, joined, omitted
from descant.core.conversation import JsonObject, Role
from descant.core.files import decode_text
from descant.core.intake import Intake, Wire
from descant.errors import RequestError, SetupError

Parts: TypeAlias = str | list[JsonObject | str] | None


class _Text(Wire):
    text: str
    harmless: ClassVar = ("citations", "annotations", "logprobs", "parsed", "parsed_output")


class _Refusal(Wire):
    refusal: str


class _Url(Wire):
    url: str = ""
    detail: str | None = None


class _Source(Wire):
    type: str = ""
    media_type: str = ""
    data: str = ""
    url: str = ""
    file_id: str = ""
    content: Parts = None


class _Image(Wire):
    image_url: str | _Url | None = None
    source: _Source | None = None
    file_id: str | None = None
    detail: str | None = None
    url: str | None = None  # these two are how transformers' processors take an image
    image: Any = None


class _Citations(Wire):
    """None are written, so that `enabled` is reported as ignored."""


class _Document(Wire):
    source: _Source
    title: str | None = None
    context: str | None = None
    citations: _Citations | None = None


class _SearchResult(Wire):
    content: Parts = None
    source: str | None = None
    title: str | None = None
    citations: _Citations | None = None


class _File(Wire):
    file_data: str | None = None
    filename: str | None = None
    file_id: str | None = None
    file_url: str | None = None
    harmless: ClassVar = ("detail",)


class _NestedFile(Wire):
    file: _File


class _NotTextError(Exception):
    """A part holds something that the model cannot be shown. The message says what it is."""


class PartReader:
    """Reads the content of messages in one role."""

    def __init__(self, intake: Intake, role: Role) -> None:
        self._intake = intake
        self._role = role

    def read(self, content: Parts | Sequence[JsonObject], path: str) -> Content:
        if content is None or isinstance(content, str):
            return Content(content or "")
        return joined(self.read_part(part, f"{path}[{index}]") for index, part in enumerate(content))

    def read_part(self, part: JsonObject | str, path: str) -> Content:
        """Read one part, and refuse one that is neither text nor an image.

        A tool may return anything at any time, and refusing that would block every later turn. So it becomes a note.
        """
        if isinstance(part, str):
            return Content(part)
        kind = str(part.get("type") or "text")
        try:
            return _READERS.get(kind, PartReader._unknown)(self, part, path)
        except RequestError:
            if self._role != "tool" or kind.endswith("text"):
                raise
        except _NotTextError as what:
            if self._role != "tool":
                raise RequestError(
                    f"this server reads only text and images, not {what}", param=f"{path}.type"
                ) from None
        self._intake.ignore(f"{path}.{kind}")
        return omitted(kind.removeprefix("input_").removesuffix("_url"))

    def _unknown(self, part: JsonObject, path: str) -> Content:
        raise _NotTextError(repr(part["type"]))

    def _text(self, part: JsonObject, path: str) -> Content:
        return Content(self._intake.read(part, _Text, path).text)

    def _refusal(self, part: JsonObject, path: str) -> Content:
        return Content(self._intake.read(part, _Refusal, path).refusal)

    def _state(self, part: JsonObject, path: str) -> Content:
        return Content(json.dumps(part, ensure_ascii=False))

    def _image(self, part: JsonObject, path: str) -> Content:
        """Find where the image is. Whether it can be used depends on the model, and is checked later."""
        image = self._intake.read(part, _Image, path)
        location = image.image_url or image.url or ""
        if isinstance(image.image, str):
            location = location or image.image
        detail = image.detail
        if isinstance(location, _Url):
            detail = location.detail
            location = location.url
        if image.source and image.source.data:
            location = f"data:{image.source.media_type};base64,{image.source.data}"
        elif image.source:
            location = image.source.url
        if detail == "low":  # engines choose the resolution, and give the most that the model takes
            self._intake.ignore(f"{path}.detail")
        return Content("", (Image(location, path),))

    def _document(self, part: JsonObject, path: str) -> Content:
        document = self._intake.read(part, _Document, path)
        source = document.source
        if source.type == "text":
            body = Content(source.data)
        elif source.type == "content":
            body = self.read(source.content, f"{path}.source.content")
        elif source.type == "base64":
            body = _file_text(source.data)
        else:
            raise _NotTextError(f"a document whose source is of type {source.type!r}")
        return _labelled("document", body, title=document.title, context=document.context)

    def _search_result(self, part: JsonObject, path: str) -> Content:
        result = self._intake.read(part, _SearchResult, path)
        body = self.read(result.content, f"{path}.content")
        return _labelled("search_result", body, title=result.title, source=result.source)

    def _file(self, part: JsonObject, path: str) -> Content:
        if "file" in part:
            file = self._intake.read(part, _NestedFile, path).file
        else:
            file = self._intake.read(part, _File, path)
        if file.file_data is None:
            raise _NotTextError("a file that is named by an id or a URL; send its content as file_data")
        if file.file_data.startswith("data:image/"):
            return Content("", (Image(file.file_data, path),))
        encoded = file.file_data.rpartition(";base64,")[2]
        return _labelled("file", _file_text(encoded), name=file.filename)


_READERS: dict[str, Callable[[PartReader, JsonObject, str], Content]] = {
    "text": PartReader._text,
    "input_text": PartReader._text,
    "output_text": PartReader._text,
    "refusal": PartReader._refusal,
    "image": PartReader._image,
    "image_url": PartReader._image,
    "input_image": PartReader._image,
    "computer_screenshot": PartReader._image,
    "document": PartReader._document,
    "search_result": PartReader._search_result,
    "file": PartReader._file,
    "input_file": PartReader._file,
    "browser_state": PartReader._state,
}


def _file_text(encoded: str) -> Content:
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise _NotTextError("a file whose data is not base64") from None
    if data.startswith(b"%PDF-"):
        raise _NotTextError("a PDF; send its text, or its pages as images")
    try:
        text = decode_text(data, "the file")
    except SetupError:
        raise _NotTextError("a file that is not UTF-8 text") from None
    if "\0" in text:
        raise _NotTextError("a file that is not text")
    return Content(text)


def _labelled(tag: str, body: Content, **facts: Any) -> Content:
    """Set a text apart from the rest of its message, together with what is known of it."""
    attributes = [f" {name}={json.dumps(value, ensure_ascii=False)}" for name, value in facts.items() if value]
    return joined([Content(f"<{tag}{''.join(attributes)}>"), body, Content(f"</{tag}>")])
