"""Finds what a template writes after a turn, so that this can be put after the turn's own ids.

The conversation is rendered with *stand-ins*, words that no client can guess, in place of the turn's text and
arguments, of each reasoning, and of the message before the turn. They show where the turn ends, and what the template
has kept.
"""

import re
import secrets
from collections.abc import Collection, Sequence
from itertools import zip_longest

from msgspec.structs import replace

from descant.core.content import Content
from descant.core.conversation import Conversation, Message, ToolChoice
from descant.formats import write_turn
from descant.prompt.renderer import Renderer

_STAND_IN = f"x{secrets.token_hex(12)}"
BEFORE = f"{_STAND_IN}before"
_TURN = f"{_STAND_IN}turn"
_THOUGHT = f"{_STAND_IN}thought"
_AFTER = f"{_STAND_IN}after"


class Bridge:
    """From the turn at `index` to the end of the prompt. The conversation must have been scrubbed.

    `call_ids` are the ids that the model wrote in that turn, and `thoughts` the indices of the turns with reasoning.
    """

    def __init__(
        self,
        renderer: Renderer,
        conversation: Conversation,
        index: int,
        call_ids: Sequence[str],
        thoughts: Collection[int] = (),
    ) -> None:
        self._renderer = renderer
        self._conversation = conversation
        self._index = index
        self._call_ids = call_ids
        self._thoughts = thoughts
        self._messages = _with_stand_ins(conversation.messages, index, call_ids, thoughts)
        self.text = self._write(conversation, self._messages)  # the whole prompt, as marked text with stand-ins

    def from_end_token(self) -> str | None:
        """Give the text from the token that ends the turn, or None if what follows the turn is not all after one."""
        end = self._turn_end(self.text)
        if not end or _STAND_IN in self.text[end.end() :]:
            return None
        ending = self._ending_alone()
        its_end = self._turn_end(ending)
        if not its_end or _AFTER in ending[: its_end.end()]:
            return None
        return self.text[end.start() :]

    def from_markup(self) -> str | None:
        """Give the text after the turn's last markup, for a template that writes no end token there."""
        before, found, _ = self._ending_alone().rpartition(_TURN)
        _, _, rest = self.text.rpartition(_TURN)
        if not found or _AFTER in before or _STAND_IN in rest:
            return None
        calls = [(call.name, {"input": _TURN}) for call in self._messages[self._index].calls]
        own_turn = write_turn(self._renderer.format, text="" if calls else _TURN, calls=calls)
        closers = self._renderer.writer.marks.mark(own_turn.rpartition(_TURN)[2])
        return _after_shared_start(rest, closers)

    def shows_call_ids(self) -> bool:
        """Tell whether the template cites the calls as the model did. Some number them by themselves."""
        _, _, recent = self.text.rpartition(BEFORE)
        return all(re.search(rf"{re.escape(call_id)}\b", recent) for call_id in self._call_ids)

    def drops_reasoning(self, index: int) -> bool:
        return index in self._thoughts and _thought(index) not in self.text

    def text_before(self) -> str | None:
        """Give the prompt that the turn had, up to the message before it, or None if that message is not shown."""
        before, found, _ = self._write(self._conversation, self._messages[: self._index]).partition(BEFORE)
        return before if found else None

    def drops_reasoning_of(self, before: str) -> bool:
        """Tell whether a reasoning that an earlier prompt had is no longer written."""
        return any(_thought(index) in before and self.drops_reasoning(index) for index in self._thoughts)

    def _turn_end(self, text: str) -> re.Match[str] | None:
        last = text.rfind(_TURN)
        if last < 0:
            return None
        return self._renderer.turn_end.search(text, last)

    def _ending_alone(self) -> str:
        """Render only the turn and stand-ins for what follows it. Some templates move a system message to the top."""
        turn, *later = self._messages[self._index :]
        messages = (Message("user", BEFORE), turn, *(message.with_body(Content(_AFTER)) for message in later))
        tools = self._conversation.listed_tools[:1]
        return self._write(replace(self._conversation, tools=tools, tool_choice=ToolChoice()), messages)

    def _write(self, conversation: Conversation, messages: Sequence[Message]) -> str:
        return self._renderer.write(replace(conversation, messages=tuple(messages)))


def as_stand_in(message: Message) -> Message:
    """Put the stand-in for the message before a turn. Its images stay, since a template may number them."""
    images = tuple(replace(image, at=0) for image in message.images)
    return message.with_body(Content(BEFORE, images))


def _thought(index: int) -> str:
    return f"{_THOUGHT}{index}x"


def _with_stand_ins(
    messages: Sequence[Message], index: int, call_ids: Sequence[str], thoughts: Collection[int]
) -> list[Message]:
    written = list(messages)
    for position in thoughts:
        written[position] = replace(written[position], reasoning=_thought(position))
    written[index] = _turn_with_stand_ins(written[index], call_ids)
    written[index - 1] = as_stand_in(written[index - 1])
    return written


def _turn_with_stand_ins(turn: Message, call_ids: Sequence[str]) -> Message:
    arguments = f'{{"input": "{_TURN}"}}'
    pairs = zip_longest(turn.calls, call_ids)
    calls = tuple(replace(call, arguments=arguments, written_id=call_id or "") for call, call_id in pairs)
    if calls and not turn.content.strip():
        return replace(turn, content="", calls=calls)
    return replace(turn, content=_TURN, calls=calls)


def _after_shared_start(text: str, other: str) -> str:
    """Cut from a text as much of its start as another has too, whitespace aside."""
    for character in "".join(other.split()):
        if not text.lstrip().startswith(character):
            break
        text = text.lstrip()[1:]
    return text
