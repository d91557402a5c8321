"""Decides what becomes of a request's images."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from descant.config import Settings, flag
from descant.core.content import Content, Image, joined, omitted
from descant.core.conversation import Conversation, Message
from descant.errors import RequestError
from descant.prompt.images import as_notes, check_roles, without_images
from descant.runner import Runner
from descant.server.images.checking import BrokenImageError, ImageChecker
from descant.server.images.fetching import ImageFetcher


class ImageAdmission:
    def __init__(self, runner: Runner, settings: Settings) -> None:
        limits = settings.limits
        self._cannot_see = runner.cannot_see
        self._as_notes = settings.images == "note"
        self._max_images = limits.max_images
        self._checker = ImageChecker(limits.max_image_bytes, converts_webp=not runner.info.reads_webp)
        self._fetcher = ImageFetcher(settings.image_hosts, limits.max_image_bytes)

    def without_unseen(self, conversation: Conversation) -> Conversation:
        """Turn the images into notes, or refuse them, unless the model is to see them."""
        if self._as_notes:
            return as_notes(conversation)
        if self._cannot_see:
            return without_images(conversation, self._cannot_see)
        check_roles(conversation)
        images = conversation.images
        if len(images) > self._max_images:
            problem = f"the conversation has more than {self._max_images} images ({flag('max_images')})"
            raise RequestError(problem, param=images[self._max_images].param)
        return conversation

    async def fetched(self, conversation: Conversation, take_bytes: Callable[[int], None]) -> Conversation:
        """Make every image inline. `take_bytes` is told of each download, and refuses one too many."""
        images = []
        for image in conversation.images:
            if image.source[:5].lower() != "data:":
                image = replace(image, source=await self._fetcher.fetch(image))
                take_bytes(len(image.source))
            images.append(image)
        return _with_images(conversation, iter(images))

    def checked(self, conversation: Conversation, scope: str, on_note: Callable[[RequestError], None]) -> Conversation:
        """Check every image. This is slow for new ones, and safe in a thread."""

        def checked_part(part: str | Image, role: str) -> Content:
            if isinstance(part, str):
                return Content(part)
            try:
                return Content("", (replace(self._checker.checked(part, scope), at=0),))
            except BrokenImageError as error:
                if role != "tool":
                    raise
                on_note(error)  # an agent cannot take a result back, so refusing it would block every later turn
                return omitted("broken image")

        def checked_message(message: Message) -> Message:
            try:
                return replace(message, images=tuple(self._checker.checked(image, scope) for image in message.images))
            except BrokenImageError:
                return message.with_body(joined(checked_part(part, message.role) for part in message.body.parts()))

        return replace(conversation, messages=tuple(map(checked_message, conversation.messages)))


def _with_images(conversation: Conversation, images: Iterator[Image]) -> Conversation:
    def changed(message: Message) -> Message:
        if not message.images:
            return message
        return replace(message, images=tuple(next(images) for _ in message.images))

    return replace(conversation, messages=tuple(map(changed, conversation.messages)))
