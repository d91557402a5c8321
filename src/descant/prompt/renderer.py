"""Turns a conversation into token ids.

A writer first makes marked text, in which the prompt's own markers differ from the same spelling in a client's text
(see `marks`). That is then encoded, and its end shows where the model starts: in reasoning, past it, or before it.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from weakref import WeakValueDictionary

from msgspec.structs import replace

from descant.core.content import PromptImage
from descant.core.conversation import Conversation, TurnStart
from descant.core.packed_ids import PackedIds
from descant.core.tokens import TokenTable
from descant.errors import ContextOverflowError, RequestError
from descant.formats import Format
from descant.formats.patterns import split
from descant.loading.checkpoint import Checkpoint
from descant.loading.vocabulary import Vocabulary
from descant.prompt.encoding import MarkedTextEncoder
from descant.prompt.images import CANNOT_SEE, check_roles, place, without_images
from descant.prompt.marking_check import SAMPLE_CHAT, SAMPLE_TOOL_LOOP
from descant.prompt.marks import MARK, PromptMarks
from descant.prompt.outsized import write_apart
from descant.prompt.rendered import PackedPrompt
from descant.prompt.writers import choose_writer

_SUSPECT_BYTES_PER_TOKEN = 8
_SLICE = 1 << 17
_ENDING_CHARACTERS = 1000
_TABLES: WeakValueDictionary[object, TokenTable] = WeakValueDictionary()


class Renderer:
    """Makes the prompts of one model. Safe to share between threads.

    With `keep_template`, the checkpoint's template is used even where Descant could write the format by itself.
    """

    def __init__(self, checkpoint: Checkpoint, format: Format, *, keep_template: bool = False) -> None:
        vocabulary = checkpoint.vocabulary
        endings = _endings(format)
        markers = _markers(vocabulary.controls, endings)
        self.format = format
        self.writer = choose_writer(checkpoint, format, markers, keep_template=keep_template)
        self.template = self.writer.template
        self.vocabulary = vocabulary
        self._marks = self.writer.marks
        self._encoder = MarkedTextEncoder(self._marks, vocabulary)
        self._may_see = checkpoint.has_vision is not False
        self._endings = [(self._marks.mark(text), start) for text, start in endings]

        end_ids = checkpoint.stop_ids | self._ids(format.stop) | self._ends_of_answers(checkpoint)
        end_of_message = set()  # where a turn is a series of messages, this ends one of them but not the turn
        if format.header:
            end_of_message = self._ids([format.header.ends[0]])
        reasoning_opener, _ = split(format.reasoning[0], "reasoning")
        bos_ids = self._ids([checkpoint.special_tokens.get("bos_token", "")])
        self.tokens = _token_table(vocabulary, end_ids - end_of_message, reasoning_opener, tuple(bos_ids))
        self.turn_end = self._pattern_of(end_ids | end_of_message)  # finds the end of a turn in marked text

    @cached_property
    def image_placeholder(self) -> list[int]:
        """The ids that the template writes for an image. There are none if the model cannot see."""
        if self.template is None or not self._may_see:
            return []
        marked = self.template.images.placeholder
        spellings = [self._marks.spellings[mark] for mark in MARK.findall(marked)]
        if not all(spelling in self.vocabulary.controls for spelling in spellings):
            return []
        return self.encode(marked).as_list()

    def render(self, conversation: Conversation, *, scope: str = "", context: int | None = None) -> PackedPrompt:
        conversation = self.with_images_fitted(conversation)
        marked = self.write(conversation)
        token_ids = self.encode(marked, scope, context)
        images = self.place_images(conversation, token_ids)
        if images is None:
            raise RequestError("the model's chat template does not write each of these images", param="messages")
        start = self.start(conversation, marked)
        return PackedPrompt(token_ids, conversation.tools, start, partial(self._marks.spell, marked), images)

    def with_images_fitted(self, conversation: Conversation) -> Conversation:
        """Leave a conversation with only such images as the prompt can hold, or raise RequestError."""
        if not conversation.images:
            return conversation
        if not self.image_placeholder:
            return without_images(conversation, CANNOT_SEE)
        check_roles(conversation)
        return conversation

    def place_images(self, conversation: Conversation, token_ids: Sequence[int]) -> tuple[PromptImage, ...] | None:
        """Find each image's placeholder, or give None if there is not exactly one for each."""
        if self.template is None or not conversation.images:
            return ()
        return place(self.template.images_in_order(conversation), list(token_ids), self.image_placeholder)

    def write(self, conversation: Conversation) -> str:
        """Write the prompt as marked text."""
        if not conversation.messages:
            raise RequestError("at least one message is required", param="messages")
        try:
            if conversation.outsized:
                return write_apart(self.writer, conversation)
            return self.writer.write(conversation)
        except RecursionError:
            raise RequestError("a schema, an argument or a template option is nested too deeply") from None

    def encode(self, marked: str, scope: str = "", context: int | None = None) -> PackedIds:
        """Encode marked text. If it is far longer than `context` tokens, it is refused before most is encoded."""
        if context and _has_more_bytes(marked, _SUSPECT_BYTES_PER_TOKEN * context):
            self._refuse_if_too_long(marked, scope, context)
        return self._encoder.encode(marked, scope)

    def encode_continuation(self, marked: str) -> list[int]:
        """Encode marked text that follows other ids. SentencePiece would put a space first, as if it began a prompt."""
        ids = self.encode(marked).as_list()
        first, *rest = MARK.split(marked, maxsplit=1)
        if not first or self.tokens.decode(ids).startswith(first):
            return ids
        return self.tokens.spell(first.encode()) + self.encode("".join(rest)).as_list()

    def start(self, conversation: Conversation, marked: str) -> TurnStart:
        """Tell where the prompt leaves the model."""
        continued = conversation.continue_final_message
        if continued and conversation.messages[-1].content:
            return "text"
        end = marked[-_ENDING_CHARACTERS:].rstrip()
        for ending, start in self._endings:
            if end.endswith(ending):
                return start
        if continued and conversation.messages[-1].reasoning:
            return "reasoning"
        return "turn"

    def _refuse_if_too_long(self, marked: str, scope: str, context: int) -> None:
        count = 0
        for end in range(_SLICE, len(marked), _SLICE):
            text = marked[end - _SLICE : end]
            count += len(self._encoder.encode(text, scope))
            if count > 2 * context:  # a margin for the tokens that the cuts add
                raise ContextOverflowError(count * len(marked) // end, context)

    def _ids(self, spellings: Iterable[str]) -> set[int]:
        controls = self.vocabulary.controls
        return {controls[spelling] for spelling in spellings if spelling in controls}

    def _pattern_of(self, ids: frozenset[int]) -> re.Pattern[str]:
        marks = [self._marks.of(spelling) for spelling, token in self.vocabulary.controls.items() if token in ids]
        return re.compile("|".join(marks) or "(?!)")

    def _ends_of_answers(self, checkpoint: Checkpoint) -> set[int]:
        """Find the token with which each of the model's templates ends an answer."""
        ends = self._end_of_answer(SAMPLE_CHAT)
        if checkpoint.template_without_tools:
            ends |= self._end_of_answer(replace(SAMPLE_CHAT, tools=SAMPLE_TOOL_LOOP.tools))
        return ends

    def _end_of_answer(self, chat: Conversation) -> set[int]:
        """Find the first control token after the answer that is no part of the format, if there is one."""
        _, answer, next_question = chat.messages
        after_answer = self.write(chat).partition(answer.content)[2]
        between = after_answer.partition(next_question.content)[0]
        format_text = "\0".join(self.format.literals())
        for mark in MARK.findall(between):
            spelling = self._marks.spellings[mark]
            if spelling in self.vocabulary.controls and spelling not in format_text:
                return self._ids([spelling])
        return set()


def _token_table(
    vocabulary: Vocabulary, stop_ids: frozenset[int], reasoning_opener: str, bos_ids: tuple[int, ...]
) -> TokenTable:
    """Models that agree on all of this share one table, and so all that the parser and the engines derive from it."""
    key = (vocabulary, stop_ids, reasoning_opener, bos_ids)
    table = _TABLES.get(key)
    if table is None:
        opener_ids = vocabulary.encode(reasoning_opener)
        table = TokenTable(
            vocabulary.pieces, vocabulary.controls, stop_ids, opener_ids, vocabulary.special_ids, bos_ids
        )
        _TABLES[key] = table
    return table


def _has_more_bytes(text: str, limit: int) -> bool:
    """Bytes say more about tokens than characters do: a rare ideograph is three tokens, and an emoji up to four."""
    if len(text) > limit:
        return True
    return 4 * len(text) > limit and len(text.encode(errors="replace")) > limit


def _endings(format: Format) -> list[tuple[str, TurnStart]]:
    """List what a prompt can end with, and where that leaves the model."""
    endings: list[tuple[str, TurnStart]] = []
    text_closers = set()
    for pattern in format.text:
        opener, closer = split(pattern, "text")
        endings.append((opener, "text"))
        text_closers.add(closer)
    for pattern in format.reasoning:
        opener, closer = split(pattern, "reasoning")
        endings.append((opener, "reasoning"))
        if closer not in text_closers:  # else it may be the end of the user's message
            endings.append((closer, "answer"))
    return [(text.strip(), start) for text, start in endings if text.strip()]


def _markers(controls: Iterable[str], endings: list[tuple[str, TurnStart]]) -> set[str]:
    """Return the spellings to mark: the control tokens, and the endings that are made of ordinary tokens.

    Templates cut messages at those endings. A bare word is left out, since it also occurs in a template's own keys.
    """
    markers = set(controls)
    control_marks = PromptMarks(markers)
    for text, _ in endings:
        has_control = MARK.search(control_marks.mark(text))
        if not has_control and not text.isalnum():
            markers.add(text)
    return markers
