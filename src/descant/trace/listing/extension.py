"""How far a prompt repeats the tokens of the turn before it. An engine's cache is of use only that far."""

from itertools import takewhile
from operator import eq
from typing import Literal

from msgspec import Struct

from descant.trace import layout
from descant.trace.convert import load_vocabulary

_BEFORE = 24  # tokens that are shown on each side of the place
_AFTER = 40


class Extension(Struct):
    departs: Literal["prompt", "reply"] | None  # the part of the previous turn in which the two differ
    shared: int  # tokens
    lost: int = 0  # of the previous turn's tokens
    before: str = ""
    was: str = ""
    now: str = ""
    image: bool = False  # whether it is an image that differs, under the same placeholder


def extension(previous: layout.Generation, choice: int, present: layout.Generation) -> Extension:
    held = previous.prompt_ids + _fed_back(previous, previous.choices[choice])
    ids = present.prompt_ids
    same_tokens = sum(takewhile(bool, map(eq, held, ids)))
    shared = min([same_tokens, *_changed_images(previous, present)])
    if shared == len(held):
        return Extension(None, shared)
    decode = load_vocabulary(present.vocabulary).decode
    return Extension(
        departs="prompt" if shared < len(previous.prompt_ids) else "reply",
        shared=shared,
        lost=len(held) - shared,
        before=decode(ids[max(shared - _BEFORE, 0) : shared]),
        was=load_vocabulary(previous.vocabulary).decode(held[shared : shared + _AFTER]),
        now=decode(ids[shared : shared + _AFTER]),
        image=shared < same_tokens,
    )


def _fed_back(generation: layout.Generation, choice: layout.Choice) -> list[int]:
    """Give the output that the engine held after its prompt. A trace lacks the prompts of second tries."""
    if choice.second_tries or choice.reply is None:
        return []
    ids = [token for batch in choice.batches for token in batch.ids]
    if len(ids) != choice.reply.output_tokens:  # some went unread, so what followed them is not known
        return []
    if ids and ids[-1] in generation.vocabulary.stop_ids:
        ids.pop()
    return ids


def _changed_images(previous: layout.Generation, present: layout.Generation) -> list[int]:
    digests = {image.start: image.digest for image in previous.images}
    return [image.start for image in present.images if digests.get(image.start, image.digest) != image.digest]
