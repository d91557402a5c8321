"""Messages, put together from the blocks or items that a client sends back."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from descant.api.digest import Digest, OpenCall
from descant.core.content import Content, joined
from descant.core.conversation import Call, JsonObject, Message, Role
from descant.core.shortening import instructions_in, open_calls, summary_message, without_quotes_of


@dataclass
class AssistantTurn:
    reasoning: list[str] = field(default_factory=list)
    texts: list[Content] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    hosted_results: list[Message] = field(default_factory=list)  # that came while other calls were still open

    def message(self) -> Message:
        """Make one message of the turn. Blocks of one kind are joined by a newline, as in `collect`."""
        reasoning = "\n".join(filter(None, self.reasoning))
        content = joined(filter(any, self.texts))
        return Message("assistant", content.text, reasoning, tuple(self.calls), images=content.images)


class Transcript:
    """Messages in order. All that the assistant says in a row is one turn: apart, the parts would each end one."""

    def __init__(self) -> None:
        self.has_answer = False  # whether the assistant has spoken
        self._entries: list[Message | AssistantTurn] = []
        self._open_calls = 0

    @property
    def assistant(self) -> AssistantTurn:
        """Give the assistant's turn that is under way, or else start one."""
        if self._entries and isinstance(self._entries[-1], AssistantTurn):
            return self._entries[-1]
        turn = AssistantTurn()
        self._entries.append(turn)
        self.has_answer = True
        self._open_calls = 0
        return turn

    @property
    def awaits_result(self) -> bool:
        """Whether the assistant's latest turn has more calls than results."""
        return self._open_calls > 0

    def add(self, role: Role, content: Content) -> None:
        if role == "assistant":
            self.assistant.texts.append(content)
        else:
            self._entries.append(Message(role, content.text, images=content.images))

    def extend_last(self, content: Content) -> None:
        """Add to the latest message, which is not the assistant's."""
        last = self._entries.pop()
        assert isinstance(last, Message)
        self._entries.append(last.with_body(joined([last.body, content], "\n\n")))

    def add_call(self, call: Call) -> None:
        self.assistant.calls.append(call)
        self._open_calls += 1

    def add_result(self, call_id: str, content: Content) -> None:
        self._entries.append(Message("tool", call_id=call_id).with_body(content))
        self._open_calls -= 1

    def add_hosted_result(self, call_id: str, content: Content) -> None:
        """Add a result from within the assistant's turn. That goes on while its client's calls await theirs."""
        if self._open_calls > 1 and isinstance(self._entries[-1], AssistantTurn):
            self._entries[-1].hosted_results.append(Message("tool", call_id=call_id).with_body(content))
            self._open_calls -= 1
        else:
            self.add_result(call_id, content)

    def continue_text(self, content: Content) -> None:
        """Add to the assistant's latest text, with nothing between the two."""
        texts = self.assistant.texts
        texts[-1:] = [joined([*texts[-1:], content], "")]

    def compact(self, digest: Digest) -> None:
        """Put a summary in the place of all so far, but for the instructions."""
        if self.has_answer or not digest.client_prunes:
            self._entries = [*instructions_in(self.messages())]
        summary = without_quotes_of(self.messages(), digest.summary) if digest.client_prunes else digest.summary
        self._entries.append(summary_message(summary))
        self.has_answer = False
        self._open_calls = 0
        for call in digest.calls:
            self.add_call(Call(call.id, call.name, call.arguments))

    def digest(self, tools: Sequence[JsonObject], *, client_prunes: bool) -> Digest:
        """Gather what must survive a summary of all so far."""
        calls = tuple(OpenCall(call.id, call.name, call.arguments) for call in open_calls(self.messages()))
        return Digest(descant_compaction=1, calls=calls, tools=tuple(tools), client_prunes=client_prunes)

    def messages(self) -> list[Message]:
        messages = []
        for entry in self._entries:
            if isinstance(entry, AssistantTurn):
                messages += [entry.message(), *entry.hosted_results]
            else:
                messages.append(entry)
        return messages
