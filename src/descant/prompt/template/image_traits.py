"""Finds what a template writes for an image, and where it takes one."""

from functools import cached_property

from msgspec.structs import replace

from descant.core.content import Image
from descant.core.conversation import Message
from descant.prompt.marks import MARK
from descant.prompt.template.traits import LOOP, Traits

_IMAGE = Image("", "")
_QUESTION = Message("user", "probe-question")


class ImageTraits:
    def __init__(self, traits: Traits) -> None:
        self._traits = traits

    @cached_property
    def placeholder(self) -> str:
        """The marked text from the first control token that only an image brings to the last, or else nothing."""
        usual = set(MARK.findall(self._traits.prompt_for([_QUESTION])))
        text = self._traits.prompt_for([replace(_QUESTION, images=(_IMAGE,))])
        own = [found for found in MARK.finditer(text) if found[0] not in usual]
        if not own or _QUESTION.content not in text:
            return ""
        return text[own[0].start() : own[-1].end()]

    @cached_property
    def in_results(self) -> bool:
        """Whether a tool's result can hold an image."""
        question, calling, result = LOOP
        text = self._traits.prompt_for([question, calling, replace(result, images=(_IMAGE,))])
        return bool(self.placeholder) and text.count(self.placeholder) == 1 and result.content in text
