"""Token-exact turns: a request that continues a turn generated here starts with the very ids of that turn.

The prompt is then *spliced*: it is the remembered ids, and after them only what the template writes for later messages.

1. Look up the last assistant turn by its key (keys.py, cache.py), and check that no reasoning was edited.
2. Render the conversation with *stand-ins*, words that no client can guess, in place of that turn's text and arguments,
   of each reasoning, and of the message before the turn.
3. See from the stand-ins whether the template still keeps the reasoning and the earlier messages as they were. This
   works even if the client left the reasoning out.
4. The turn ends at the first end token after its last stand-in. Encode the text from there, and append it.

If any step fails, the reason is counted as a miss and the prompt is rendered in full.
"""

import re
import secrets
import threading
from array import array
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from typing import Literal, TypeAlias, get_args

from msgspec.structs import replace

from descant.config.policy import HistoryMode, Policy
from descant.core.content import Content
from descant.core.conversation import Conversation, Message, ToolChoice
from descant.errors import SetupError
from descant.prompt.history.cache import Past, TurnStore
from descant.prompt.history.call_ids import written_ids
from descant.prompt.history.keys import thought_digests, turn_keys
from descant.prompt.marks import scrub
from descant.prompt.rendered import Prompt
from descant.prompt.renderer import Renderer
from descant.prompt.template.sandbox import TemplateRefusal

Miss: TypeAlias = Literal[
    "first_turn", "continued_message", "unknown_turn", "edited_reasoning", "reasoning_dropped", "history_rewritten"
]

_DEFAULTS = Policy()

_STAND_IN = f"x{secrets.token_hex(12)}"
_BEFORE = f"{_STAND_IN}before"
_TURN = f"{_STAND_IN}turn"
_THOUGHT = f"{_STAND_IN}thought"
_AFTER = f"{_STAND_IN}after"


class History:
    """Renders prompts, splicing in the ids of remembered turns. Safe to share between threads."""

    def __init__(
        self, renderer: Renderer, mode: HistoryMode = _DEFAULTS.history, max_bytes: int = _DEFAULTS.history_bytes
    ) -> None:
        if mode not in get_args(HistoryMode):
            raise SetupError(f"history: expected one of {', '.join(get_args(HistoryMode))}, not {mode!r}")
        self.counts: Counter[str] = Counter(dict.fromkeys(("hit", *get_args(Miss)), 0))
        self._renderer = renderer
        self._mode = mode
        self._store = TurnStore(max_bytes)
        self._counting = threading.Lock()

    @property
    def size(self) -> int:
        """The bytes held now."""
        return self._store.size

    def render(self, conversation: Conversation, *, scope: str = "", context: int | None = None) -> Prompt:
        """Render a prompt. One that is far longer than `context` tokens is refused early."""
        if self._mode == "render":
            return self._renderer.render(conversation, scope=scope, context=context)
        conversation = self._renderer.with_images_fitted(conversation)
        try:
            outcome = self._splice(scrub(conversation), scope, context)
        except TemplateRefusal:  # perhaps only of a stand-in, or of an id that the model wrote
            outcome = "history_rewritten"
        if isinstance(outcome, Prompt):
            self._count("hit")
            return outcome
        self._count(outcome)
        return self._renderer.render(conversation, scope=scope, context=context)

    def remember(
        self,
        conversation: Conversation,
        prompt: Prompt,
        output_ids: Sequence[int],
        message: Message,
        *,
        scope: str = "",
    ) -> None:
        """Keep a turn. `output_ids` is all that followed `prompt`, up to its stop token; `message` is what it said."""
        tokens = self._renderer.tokens
        ended = bool(output_ids) and output_ids[-1] in tokens.stop_ids
        if self._mode == "render" or conversation.continue_final_message or not ended:
            return
        call_ids = written_ids(self._renderer, output_ids, message.calls)
        if call_ids is None:
            return  # the results would name ids that the model never wrote
        whole = scrub(replace(conversation, messages=(*conversation.messages, message)))
        keys = [key for _, key in turn_keys(whole, scope)]
        parent_key = None
        if len(keys) > 1:
            parent_key = keys[-2]
        ids = array("I", prompt.token_ids)
        ids.extend(output_ids[:-1])
        past = Past(ids, thought_digests(whole.messages), call_ids)
        self._store.add(keys[-1], past, parent_key)

    def _count(self, outcome: str) -> None:
        with self._counting:
            self.counts[outcome] += 1

    def _splice(self, conversation: Conversation, scope: str, context: int | None) -> Prompt | Miss:
        """Return the spliced prompt, or the reason why there is none."""
        if conversation.continue_final_message:
            return "continued_message"
        if not any(message.role == "assistant" for message in conversation.messages):
            return "first_turn"
        index, key = list(turn_keys(conversation, scope))[-1]
        past = self._store.find(key)
        if past is None:
            return "unknown_turn"
        returned_thoughts = thought_digests(conversation.messages[: index + 1])
        if not returned_thoughts.items() <= past.thoughts.items():
            return "edited_reasoning"

        messages = _with_stand_ins(conversation.messages, index, past)
        text = self._write(conversation, messages)
        if self._mode == "auto":
            miss = self._rewrites(conversation, messages[:index], text, past)
            if miss:
                return miss
        end = self._turn_end(text)
        if not end or _STAND_IN in text[end.end() :] or not self._keeps_order(conversation, messages[index:]):
            return "history_rewritten"
        if not _shows_call_ids(text, past.call_ids):
            return "history_rewritten"  # the template numbers calls itself, and not as the model did
        # The template's end token takes the place of the model's, which no engine has cached: it was never fed back.
        ids = past.ids.tolist() + self._renderer.encode(text[end.start() :], scope, context)
        images = self._renderer.place_images(conversation, ids)
        if images is None:
            return "history_rewritten"  # the model itself wrote a placeholder
        start = self._renderer.start(conversation, text)
        return Prompt(ids, conversation.tools, start, partial(self._renderer.tokens.decode, ids), images)

    def _rewrites(self, conversation: Conversation, earlier: list[Message], text: str, past: Past) -> Miss | None:
        """Say why the template would no longer write what the remembered ids hold, or return None if it would."""
        index = len(earlier)
        if index in past.thoughts and _thought(index) not in text:
            return "reasoning_dropped"
        before, found, _ = self._write(conversation, earlier).partition(_BEFORE)
        if found and text.startswith(before):
            return None
        if any(_thought(turn) in before and _thought(turn) not in text for turn in past.thoughts):
            return "reasoning_dropped"
        return "history_rewritten"

    def _turn_end(self, text: str) -> re.Match[str] | None:
        """Find the token that ends the turn with the stand-ins."""
        last = text.rfind(_TURN)
        if last < 0:
            return None
        return self._renderer.turn_end.search(text, last)

    def _keeps_order(self, conversation: Conversation, ending: list[Message]) -> bool:
        """Tell whether later messages are written after the turn. Some templates move a system message to the top."""
        turn, *later = ending
        messages = (Message("user", _BEFORE), turn, *(message.with_body(Content(_AFTER)) for message in later))
        shortened = replace(conversation, tools=conversation.listed_tools[:1], tool_choice=ToolChoice())
        text = self._write(shortened, messages)
        end = self._turn_end(text)
        return end is not None and _AFTER not in text[: end.end()]

    def _write(self, conversation: Conversation, messages: Sequence[Message]) -> str:
        return self._renderer.write(replace(conversation, messages=tuple(messages)))


def _thought(index: int) -> str:
    return f"{_THOUGHT}{index}x"


def _shows_call_ids(text: str, call_ids: Sequence[str]) -> bool:
    """Tell whether each of these ids is written in the turn with the stand-ins, or after it."""
    _, _, recent = text.rpartition(_BEFORE)
    return all(re.search(rf"{re.escape(call_id)}\b", recent) for call_id in call_ids)


def _with_stand_ins(messages: Sequence[Message], index: int, past: Past) -> list[Message]:
    """Put in stand-ins for each reasoning, for the turn at `index` and for the message before it."""
    written = list(messages)
    for position, message in enumerate(messages):
        if position in past.thoughts:
            written[position] = replace(message, reasoning=_thought(position))
    written[index] = _turn_with_stand_ins(written[index], past.call_ids)
    before = written[index - 1]
    images = tuple(replace(image, at=0) for image in before.images)  # kept, since a template may number them
    written[index - 1] = before.with_body(Content(_BEFORE, images))
    return written


def _turn_with_stand_ins(turn: Message, call_ids: Sequence[str]) -> Message:
    arguments = f'{{"input": "{_TURN}"}}'
    pairs = zip_longest(turn.calls, call_ids)
    calls = tuple(replace(call, arguments=arguments, written_id=call_id or "") for call, call_id in pairs)
    if calls and not turn.content.strip():
        return replace(turn, content="", calls=calls)
    return replace(turn, content=_TURN, calls=calls)
