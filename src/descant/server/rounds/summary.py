"""Has the model write a summary of a conversation, however long that is."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from descant.core.conversation import Conversation, Message, ToolChoice
from descant.core.shortening import QUOTE, is_summary, open_calls
from descant.errors import ContextOverflowError, OutputError
from descant.prompt.images import as_notes
from descant.server.rounds.rounds import Rounds

logger = logging.getLogger("descant")

MOST_TOKENS = 4096  # of a summary, and at most an eighth of the context
MOST_CONTEXTS = 8  # that a conversation may fill

_TASK = (
    "Write a summary of the conversation so far, from which you could go on if you could read nothing else. Say what "
    "the user wants, what has been done and found, and what is left to do. Keep names, numbers and paths exact."
)
_FORM = "Use at most {words} words. Write only the summary, and call no tool."
_CUT = "\n[The summary was cut here.]"
_AWAITED = "[This result has not arrived yet.]"
_LEAST_PIECE = 64  # characters


class Summariser:
    def __init__(self, conversation: Conversation, instructions: str, rounds: Rounds) -> None:
        self._conversation = conversation
        self._rounds = rounds
        self._budget = min(MOST_TOKENS, rounds.context_length // 8)
        form = _FORM.format(words=self._budget // 3)
        self._task = f"{instructions.strip() or _TASK} {form}"

    def check_length(self, tokens: int) -> None:
        most = MOST_CONTEXTS * self._rounds.context_length
        if tokens > most:
            raise ContextOverflowError(tokens, most)

    async def write(self) -> str:
        """The task is one more message if there is room for it, so that the engine has all before it cached."""
        messages = self._conversation.messages
        awaited = [Message("tool", _AWAITED, call_id=call.id) for call in open_calls(messages)]
        whole = self._asking([*messages, *awaited, Message("user", self._task)])
        if await self._fits(whole):
            summary = await self._ask(whole)
        else:
            summary = await self._write_in_pieces(_as_text(as_notes(self._conversation).messages))
        return summary + self._users_words()

    async def _write_in_pieces(self, text: str) -> str:
        summary = ""
        size = self._rounds.context_length * 4
        while text:
            asking = self._asking_about(summary, text[:size])
            if await self._fits(asking):
                summary = await self._ask(asking)
                text = text[size:]
            elif size > _LEAST_PIECE:
                size = min(size, len(text)) * 3 // 4
            else:
                raise ContextOverflowError(await self._rounds.count(asking), self._rounds.context_length - self._budget)
        return summary

    def _asking_about(self, summary: str, piece: str) -> Conversation:
        parts = [f"This is a part of a long conversation:\n\n{piece}", self._task]
        if summary:
            parts.insert(0, f"This is a summary of the start of the conversation. Keep what it says.\n\n{summary}")
        return replace(self._asking([Message("user", "\n\n---\n\n".join(parts))]), tools=())

    def _asking(self, messages: Sequence[Message]) -> Conversation:
        return replace(
            self._conversation,
            messages=tuple(messages),
            tool_choice=ToolChoice("none"),
            answer_schema=None,
            sampling=replace(self._conversation.sampling, max_tokens=self._budget, temperature=0, logprobs=None),
            stop=(),
            thinking_budget=self._budget // 4,
            continue_final_message=False,
            streamed=False,
        )

    async def _fits(self, asking: Conversation) -> bool:
        return await self._rounds.count(asking) + self._budget <= self._rounds.context_length

    async def _ask(self, asking: Conversation) -> str:
        reply = await self._rounds.ask(asking)
        summary = reply.content.strip()
        if not summary:
            raise OutputError("the model wrote no summary, so the conversation was not compacted")
        if reply.finish_reason == "length":
            logger.warning("%s: the model's summary was cut at %d tokens", self._rounds.ticket.id, self._budget)
            return summary + _CUT
        return summary

    def _users_words(self) -> str:
        """Quote as many of the user's latest messages as fit, since a summary would blur what the model is to do."""
        said = []
        for message in self._conversation.messages:
            if message.role == "user" and is_summary(message.content):
                said += message.content.split(QUOTE)[1:]
            elif message.role == "user":
                said.append(message.content)
        quotes: list[str] = []
        room = 2 * self._budget
        for text in reversed(said):
            quote = QUOTE + text
            if len(quote) > room:
                break
            quotes.insert(0, quote)
            room -= len(quote)
        return "".join(quotes)


def _as_text(messages: Sequence[Message]) -> str:
    """Write out all but the instructions, which survive anyway."""
    lines = []
    for message in messages:
        if message.role not in ("system", "developer") and message.content:
            lines.append(f"[{message.role}] {message.content}")
        lines += [f"[call] {call.name} {call.arguments}" for call in message.calls]
    return "\n".join(lines)
