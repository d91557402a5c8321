"""Token-exact turns: a request that continues a turn generated here starts with the very ids of that turn.

The prompt is then *spliced*: it is the remembered ids, and after them only what the template writes for later messages.

1. Look up the last assistant turn by its key (keys.py, cache.py), and check that no reasoning was edited.
2. Render the conversation with stand-ins (bridge.py), and see from them whether the template still keeps the reasoning
   and the earlier messages as they were. This works even if the client left the reasoning out.
3. Encode the text from the token that ends the turn, and append it.

If any step fails, the reason is counted as a miss and the prompt is rendered in full.
"""

import threading
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Literal, TypeAlias, get_args

from descant.config.policy import HistoryMode, Policy
from descant.core.conversation import Conversation, Message
from descant.errors import SetupError
from descant.prompt.history.bridge import Bridge
from descant.prompt.history.cache import Past, TurnStore
from descant.prompt.history.call_ids import written_ids
from descant.prompt.history.keys import Trail
from descant.prompt.marks import scrub
from descant.prompt.rendered import PackedPrompt
from descant.prompt.renderer import Renderer
from descant.prompt.template.sandbox import TemplateRefusal

Miss: TypeAlias = Literal[
    "first_turn",
    "continued_message",
    "unknown_turn",
    "edited_reasoning",
    "ambiguous_reasoning",
    "reasoning_dropped",
    "history_rewritten",
    "outsized",
]

_DEFAULTS = Policy()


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

    def trail_of(self, conversation: Conversation, scope: str) -> Trail | None:
        """Do the slow part of `render` and `remember` ahead of them, and once for both."""
        if self._ignores(conversation):
            return None
        return Trail(scrub(self._renderer.with_images_fitted(conversation)), scope)

    def render(
        self, conversation: Conversation, *, scope: str = "", context: int | None = None, trail: Trail | None = None
    ) -> PackedPrompt:
        """Render a prompt. One that is far longer than `context` tokens is refused early."""
        if self._ignores(conversation):
            if self._mode != "render":
                self._count("outsized")
            return self._renderer.render(conversation, scope=scope, context=context)
        conversation = self._renderer.with_images_fitted(conversation)
        try:
            outcome = self._splice(conversation, trail or Trail(scrub(conversation), scope), scope, context)
        except TemplateRefusal:  # perhaps only of a stand-in, or of an id that the model wrote
            outcome = "history_rewritten"
        if isinstance(outcome, PackedPrompt):
            self._count("hit")
            return outcome
        self._count(outcome)
        return self._renderer.render(conversation, scope=scope, context=context)

    def remember(
        self,
        conversation: Conversation,
        prompt: PackedPrompt,
        output_ids: Sequence[int],
        message: Message,
        *,
        scope: str = "",
        trail: Trail | None = None,
    ) -> None:
        """Keep a turn. `output_ids` is all that followed `prompt`, up to its stop token; `message` is what it said."""
        tokens = self._renderer.tokens
        ended = bool(output_ids) and output_ids[-1] in tokens.stop_ids
        if self._ignores(conversation) or conversation.continue_final_message or not ended:
            return
        call_ids = written_ids(self._renderer, output_ids, message.calls)
        if call_ids is None:
            return  # the results would name ids that the model never wrote
        trail = trail or Trail(scrub(conversation), scope)
        message = scrub(message)
        ids = prompt.token_ids + output_ids[:-1]
        key = trail.key_of(message)
        thoughts = trail.thoughts_with(message)
        past = Past(ids, thoughts, call_ids, _rivalled(thoughts, self._store.find(key)))
        self._store.add(key, past, trail.last_key)

    def _ignores(self, conversation: Conversation) -> bool:
        return self._mode == "render" or conversation.outsized

    def _count(self, outcome: str) -> None:
        with self._counting:
            self.counts[outcome] += 1

    def _splice(self, conversation: Conversation, trail: Trail, scope: str, context: int | None) -> PackedPrompt | Miss:
        """Return the spliced prompt, or the reason why there is none."""
        if conversation.continue_final_message:
            return "continued_message"
        if trail.last_key is None:
            return "first_turn"
        past = self._store.find(trail.last_key)
        if past is None:
            return "unknown_turn"
        index = trail.last_index
        if any(past.thoughts.get(at) != digest for at, digest in trail.thoughts.items() if at <= index):
            return "edited_reasoning"
        if not past.rivalled <= trail.thoughts.keys():
            return "ambiguous_reasoning"

        conversation = scrub(conversation)
        bridge = Bridge(self._renderer, conversation, index, past.call_ids, past.thoughts)
        if self._mode == "auto" and (miss := _rewrites(bridge, index)):
            return miss
        rest = bridge.from_end_token()
        if rest is None or not bridge.shows_call_ids():
            return "history_rewritten"
        # The template's end token takes the place of the model's, which no engine has cached: it was never fed back.
        ids = past.ids + self._renderer.encode(rest, scope, context)
        images = self._renderer.place_images(conversation, ids)
        if images is None:
            return "history_rewritten"  # the model itself wrote a placeholder
        start = self._renderer.start(conversation, bridge.text)
        return PackedPrompt(ids, conversation.tools, start, partial(self._renderer.tokens.decode, ids), images)


def _rivalled(thoughts: dict[int, bytes], rival: Past | None) -> frozenset[int]:
    """Two replies to one prompt can differ only in their reasoning. Without that, nothing says which is continued."""
    if rival is None:
        return frozenset()
    differing = {index for index, digest in thoughts.items() if rival.thoughts.get(index) != digest}
    return rival.rivalled | differing


def _rewrites(bridge: Bridge, index: int) -> Miss | None:
    """Say why the template would no longer write what the remembered ids hold, or return None if it would."""
    if bridge.drops_reasoning(index):
        return "reasoning_dropped"
    before = bridge.text_before()
    if before is None:
        return "history_rewritten"
    if bridge.text.startswith(before):
        return None
    return "reasoning_dropped" if bridge.drops_reasoning_of(before) else "history_rewritten"
