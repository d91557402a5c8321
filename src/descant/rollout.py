"""A conversation as one sequence of token ids that only ever grows, with a mask of what the model sampled."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, SupportsFloat, SupportsIndex

from msgspec.structs import replace

from descant.core.chat_shapes import read_messages
from descant.core.content import PromptImage, joined
from descant.core.conversation import Call, Conversation, Message
from descant.core.reply import Reply, collect
from descant.errors import RequestError
from descant.parse import Parser
from descant.prompt.history.bridge import Bridge
from descant.prompt.history.call_ids import written_ids
from descant.prompt.history.given_turn import ids_of_turn
from descant.prompt.marks import scrub
from descant.prompt.renderer import Renderer

_ROUNDING = 1e-3  # by which a certain token's log probability may exceed 0


@dataclass(frozen=True)
class _Turn:
    """The model's latest turn, until messages follow it."""

    ids: list[int]
    message: Message


class Rollout:
    """Make one with `Model.rollout` or `Model.supervised`. Outputs and messages are added in turn."""

    def __init__(self, renderer: Renderer, conversation: Conversation) -> None:
        self._renderer = renderer
        self._conversation = renderer.with_images_fitted(scrub(conversation))
        prompt = renderer.render(self._conversation)
        self.prompt_length = len(prompt.token_ids)  # of the first prompt, which trainers keep apart
        self._ids = prompt.token_ids.as_list()
        self._mask = [0] * len(self._ids)
        self._logprobs: list[float] | None = [0.0] * len(self._ids)
        self._start = prompt.start
        self._turn: _Turn | None = None

    @property
    def token_ids(self) -> list[int]:
        """All ids so far. Before an output, this is the prompt for it."""
        return list(self._ids)

    @property
    def loss_mask(self) -> list[int]:
        """For each id, 1 if the model sampled it, and else 0."""
        return list(self._mask)

    @property
    def logprobs(self) -> list[float] | None:
        """For each id, its log probability, or 0.0 if it was not sampled. None if an output came without them."""
        return None if self._logprobs is None else list(self._logprobs)

    @property
    def images(self) -> tuple[PromptImage, ...]:
        """The images so far, each with the place of its placeholder."""
        images = self._renderer.place_images(self._conversation, self._ids)
        if images is None:
            raise RequestError("the model has sampled an image's placeholder, so the images cannot be placed")
        return images

    def add_output(self, ids: Iterable[SupportsIndex], logprobs: Iterable[SupportsFloat] | None = None) -> Reply:
        """Add what the model sampled, with its stop token, and give the turn as it reads.

        Ids without a stop token are a turn that was cut. Further ids continue it, or messages end it.
        """
        sampled = self._checked_ids(ids)
        values = None if logprobs is None else _checked_logprobs(logprobs)
        if values is not None and len(values) != len(sampled):
            raise RequestError(f"expected one for each of {len(sampled)} ids, not {len(values)}", param="logprobs")
        turn_ids = self._begun_ids() + sampled
        reply = self._parse(turn_ids)
        calls = tuple(Call(call.id, call.name, call.arguments) for call in reply.tool_calls)
        self._turn = _Turn(turn_ids, scrub(Message("assistant", reply.content, reply.reasoning, calls)))
        self._append(sampled, values, sampled=True)
        return reply

    def add_messages(self, messages: Iterable[Mapping[str, Any]]) -> None:
        """Add all that follows the model's turn, such as results or a user's message, and open its next turn."""
        self._add_messages(read_messages(messages))

    def _add_messages(self, messages: Sequence[Message]) -> None:
        turn = self._turn
        if turn is None:
            raise RequestError("add the model's output first; all messages between two outputs go in one call")
        if any(message.role == "assistant" for message in messages):
            raise RequestError("the assistant's turns come from add_output", param="messages")
        earlier = self._conversation.messages
        conversation = replace(self._conversation, messages=(*earlier, turn.message, *scrub(tuple(messages))))
        conversation = self._renderer.with_images_fitted(replace(conversation, continue_final_message=False))

        text = self._text_after(turn, conversation, len(earlier))
        ids = self._without_second_stop(turn.ids, self._renderer.encode_continuation(text))
        self._append(ids, [0.0] * len(ids), sampled=False)
        self._start = self._renderer.start(conversation, text)
        self._conversation = conversation
        self._turn = None

    def _add_given_turn(self, message: Message) -> None:
        """Add a turn that the model is to learn, as if it had sampled it."""
        message = scrub(message)
        ids = ids_of_turn(self._renderer, self._conversation, self._start, message)
        self._turn = _Turn(ids, message)
        self._append(ids, None, sampled=True)

    def _append(self, ids: list[int], logprobs: list[float] | None, *, sampled: bool) -> None:
        self._ids += ids
        self._mask += [int(sampled)] * len(ids)
        if logprobs is None or self._logprobs is None:
            self._logprobs = None
        else:
            self._logprobs += logprobs

    def _checked_ids(self, ids: Iterable[SupportsIndex]) -> list[int]:
        tokens = self._renderer.tokens
        try:
            checked = [operator.index(token) for token in ids]
        except TypeError:
            raise RequestError("expected the token ids of one output, as integers", param="ids") from None
        for place, token in enumerate(checked):
            if not 0 <= token < len(tokens.pieces):
                raise RequestError(f"the id {token} is not in the vocabulary", param=f"ids[{place}]")
            if token in tokens.stop_ids and place < len(checked) - 1:
                problem = "a stop token ends the turn, but more ids follow; leave out any padding"
                raise RequestError(problem, param=f"ids[{place}]")
        return checked

    def _begun_ids(self) -> list[int]:
        if self._turn is None:
            return []
        if self._has_stop(self._turn.ids):
            raise RequestError("the model's turn has ended; add messages before the next output")
        return self._turn.ids

    def _has_stop(self, ids: list[int]) -> bool:
        return bool(ids) and ids[-1] in self._renderer.tokens.stop_ids

    def _parse(self, ids: list[int]) -> Reply:
        renderer = self._renderer
        parser = Parser(renderer.format, self._conversation.tools, start=self._start, tokens=renderer.tokens)
        events = parser.feed_tokens(ids)
        return collect(events + parser.finish("stop" if self._has_stop(ids) else "length"))

    def _text_after(self, turn: _Turn, conversation: Conversation, index: int) -> str:
        """Find what the template writes between the turn at `index` and the next, as marked text."""
        call_ids = written_ids(self._renderer, turn.ids, turn.message.calls) or ()
        for attempt in (conversation, _in_one_row(conversation, index)):
            kept_ids = call_ids[: len(attempt.messages[index].calls)]
            bridge = Bridge(self._renderer, attempt, index, kept_ids)
            text = bridge.from_end_token() or bridge.from_markup()
            if text is not None:
                return text
        raise RequestError("the model's chat template does not write these after the turn", param="messages")

    def _without_second_stop(self, turn_ids: list[int], following: list[int]) -> list[int]:
        """Leave out the template's end token if the model has sampled that, or one that means the same."""
        if not self._has_stop(turn_ids):
            return following
        header = self._renderer.format.header
        equivalents = {turn_ids[-1], *map(self._renderer.tokens.controls.get, header.ends if header else ())}
        if following and following[0] in equivalents:
            return following[1:]
        return following


def _checked_logprobs(logprobs: Iterable[SupportsFloat]) -> list[float]:
    try:
        values = [float(value) for value in logprobs]
    except (TypeError, ValueError):
        raise RequestError("expected one number for each id", param="logprobs") from None
    for place, value in enumerate(values):
        if not value <= _ROUNDING:
            raise RequestError(f"{value} is no log probability", param=f"logprobs[{place}]")
    return values


def supervised(renderer: Renderer, conversation: Conversation) -> Rollout:
    """Make a rollout of a finished conversation, as if the model had sampled each of the assistant's turns."""
    messages = conversation.messages
    turns = [index for index, message in enumerate(messages) if message.role == "assistant"]
    if not turns or turns[0] == 0 or turns[-1] != len(messages) - 1:
        raise RequestError("a finished conversation starts with a question and ends with an answer", param="messages")
    rollout = Rollout(renderer, replace(conversation, messages=messages[: turns[0]]))
    for index, next_index in zip(turns, [*turns[1:], None], strict=True):
        if next_index == index + 1:
            raise RequestError("the assistant has two turns in a row; join them", param=f"messages[{next_index}]")
        renderer.with_images_fitted(replace(conversation, messages=(messages[index],)))  # a turn can hold none
        rollout._add_given_turn(messages[index])
        if next_index is not None:
            rollout._add_messages(messages[index + 1 : next_index])
    return rollout


def _in_one_row(conversation: Conversation, index: int) -> Conversation:
    """Restate what follows a turn for a template that would put some of it earlier.

    Some write each result straight after its own call, and some move a system message to the top.
    """
    turn, *later = conversation.messages[index:]
    results = [message for message in later if message.role == "tool"]
    others = [replace(message, role="user") for message in later if message.role != "tool"]
    if turn.calls and results:
        turn = replace(turn, calls=turn.calls[:1])
        body = joined(result.body for result in results)
        results = [Message("tool", call_id=turn.calls[0].id).with_body(body)]
    else:
        turn = replace(turn, calls=())
    return replace(conversation, messages=(*conversation.messages[:index], turn, *results, *others))
