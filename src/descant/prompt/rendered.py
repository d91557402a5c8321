"""A prompt, ready for an engine."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from descant.core.content import PromptImage
from descant.core.conversation import Tool, TurnStart
from descant.core.packed_ids import PackedIds


@dataclass(frozen=True)
class Prompt:
    token_ids: list[int] = field(repr=False)
    tools: tuple[Tool, ...]
    start: TurnStart  # where the prompt leaves the model
    _spell: Callable[[], str] = field(repr=False, compare=False)
    images: tuple[PromptImage, ...] = field(default=(), repr=False)  # in the order of their placeholders

    @cached_property
    def text(self) -> str:
        """The prompt as text, for people to read.

        Send an engine `token_ids` instead. In text, a control token looks just like the same letters in a message.
        """
        return self._spell()

    @property
    def starts_in_reasoning(self) -> bool:
        return self.start == "reasoning"


@dataclass(frozen=True)
class PackedPrompt:
    """A prompt as the server holds it. Only the library's users need its ids in a list."""

    token_ids: PackedIds
    tools: tuple[Tool, ...]
    start: TurnStart
    spell: Callable[[], str] = field(repr=False, compare=False)
    images: tuple[PromptImage, ...] = field(default=(), repr=False)

    @property
    def text(self) -> str:
        return self.spell()

    def unpacked(self) -> Prompt:
        return Prompt(self.token_ids.as_list(), self.tools, self.start, self.spell, self.images)
