"""Images in a prompt. Each is one placeholder, which the engine expands. For a model that cannot see it is a note."""

from collections.abc import Sequence

from msgspec.structs import replace

from descant.core.content import Content, Image, PromptImage, joined, omitted
from descant.core.conversation import Conversation, Message
from descant.errors import RequestError

CANNOT_SEE = "this model reads only text"


def as_notes(conversation: Conversation) -> Conversation:
    """Put a note in the place of every image."""
    return replace(conversation, messages=tuple(map(_with_notes, conversation.messages)))


def without_images(conversation: Conversation, cause: str) -> Conversation:
    """Refuse an image that cannot be shown, unless a tool returned it. That could happen at any time, and refusing it
    would block every later turn."""
    for message in conversation.messages:
        if message.images and message.role != "tool":
            raise RequestError(f"cannot show the model an image: {cause}", param=f"{message.images[0].param}.type")
    return as_notes(conversation)


def check_roles(conversation: Conversation) -> None:
    for message in conversation.messages:
        if message.images and message.role not in ("user", "tool"):
            problem = f"an image can be in a user's message or a tool's result, but not in the role {message.role}"
            raise RequestError(problem, param=message.images[0].param)


def place(images: Sequence[Image], token_ids: list[int], placeholder: list[int]) -> tuple[PromptImage, ...] | None:
    """Pair images with their placeholders, or give None if the ids do not hold exactly one for each."""
    starts = _find_all(placeholder, token_ids)
    if len(starts) != len(images):
        return None
    pairs = zip(images, starts, strict=True)
    return tuple(PromptImage(image.source, start, start + len(placeholder)) for image, start in pairs)


def _with_notes(message: Message) -> Message:
    if not message.images:
        return message
    parts = (omitted("image") if isinstance(part, Image) else Content(part) for part in message.body.parts())
    return message.with_body(joined(parts))


def _find_all(wanted: list[int], ids: list[int]) -> list[int]:
    starts: list[int] = []
    position = 0
    while True:
        try:
            position = ids.index(wanted[0], position)
        except ValueError:
            return starts
        if ids[position : position + len(wanted)] == wanted:
            starts.append(position)
            position += len(wanted)
        else:
            position += 1
