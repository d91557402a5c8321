"""What Descant writes or demands on the model's behalf, ahead of each engine request of a turn."""

import re
from typing import NamedTuple

from descant.core.conversation import Conversation, TurnStart
from descant.core.tokens import Constraint
from descant.engines import EngineInfo
from descant.errors import OutputError, RequestError
from descant.formats.patterns import split
from descant.grammar import plan
from descant.model import Model
from descant.prompt.rendered import PackedPrompt

_MOST_CLOSINGS = 4


class Steer(NamedTuple):
    ids: list[int]
    constraint: Constraint | None


class Steering:
    def __init__(self, model: Model, engine: EngineInfo) -> None:
        self._model = model
        self._engine = engine

    def at_start(self, conversation: Conversation, start: TurnStart) -> Steer:
        return self._steer(conversation, start, "")

    def at_call(self, conversation: Conversation, prompt: PackedPrompt, *, opens_turn: bool) -> Steer:
        """Have the model write a call again. The prompt ends where the bad one began."""
        rest_of_joiner = ""
        if prompt.start == "answer" and not opens_turn:
            rest_of_joiner = self._rest_of_joiner(prompt)
        try:
            return self._steer(conversation, prompt.start, rest_of_joiner)
        except RequestError:  # the request promised no schema, so nothing has checked that a grammar can hold them
            return Steer(self._ids(rest_of_joiner), None)

    def _rest_of_joiner(self, prompt: PackedPrompt) -> str:
        """In a series of messages a grammar starts after the joiner, of which the parser counts some to the call."""
        joiner = self._model.format.joiner
        if not joiner:
            return ""
        end = self._model.tokens.decode(prompt.token_ids[-len(joiner) :])
        written = max(length for length in range(len(joiner) + 1) if end.endswith(joiner[:length]))
        return joiner[written:]

    def past_reasoning(self, conversation: Conversation, closings: int) -> Steer:
        """Close reasoning in the format's own way, because its budget is used up."""
        if closings >= _MOST_CLOSINGS:
            raise OutputError("the model keeps reopening its reasoning after the thinking budget is used up")
        format = self._model.format
        closer = format.end_of_reasoning
        # Where a turn is a series of messages, the next could be reasoning again. So open the answer, unless the
        # model has tools and has not had its chance to call one.
        may_call = conversation.callable_tools and (not closings or conversation.tool_choice.mode == "required")
        if format.joiner and not may_call:
            return self._steer(conversation, "text", closer + split(format.text[0], "text")[0])
        return self._steer(conversation, "answer", closer)

    def _steer(self, conversation: Conversation, start: TurnStart, written: str) -> Steer:
        model = self._model
        planned = plan(conversation, model.format, start, model.tokens, self._engine.dialect)
        if self._engine.ignores_constraints:
            return Steer(self._ids(written), None)
        for tool in conversation.callable_tools:
            if tool.name in planned.prefill and self._controls_in(model.encode(tool.name)):
                raise RequestError(f"the name {tool.name!r} spells one of the model's control tokens", param="tools")
        return Steer(self._ids(written + planned.prefill), planned.constraint)

    def _ids(self, text: str) -> list[int]:
        """Find ids that read exactly as `text`. SentencePiece would put a space first, as if it began a prompt."""
        if not text:
            return []
        tokens = self._model.tokens
        ids = self._model.encode(text)
        if tokens.decode(ids) == text:
            return ids
        controls = self._controls_in(ids)
        any_control = "|".join(map(re.escape, controls)) or "(?!)"
        exact_ids = []
        for part in re.split(f"({any_control})", text):
            if part in controls:
                exact_ids.append(tokens.controls[part])
            else:
                exact_ids += tokens.spell(part.encode())
        return exact_ids

    def _controls_in(self, ids: list[int]) -> list[str]:
        return [spelling for spelling, token in self._model.tokens.controls.items() if token in ids]
