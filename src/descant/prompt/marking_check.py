"""Checks at load that marking finds every control token that a chat template writes.

A marker that was missed would be encoded as text. So two ordinary conversations are encoded both ways: as marked text,
and as plain text by the ordinary tokenizer. The ids must be the same.
"""

from itertools import zip_longest

from descant.core.conversation import Call, Conversation, Message, Tool
from descant.errors import ModelError, RequestError
from descant.loading.vocabulary import Vocabulary
from descant.prompt.encoding import MarkedTextEncoder
from descant.prompt.template.chat_template import ChatTemplate

_QUESTION = Message("user", "What is 2 + 3?")
SAMPLE_CHAT = Conversation((_QUESTION, Message("assistant", "It is 5."), Message("user", "And 5 + 8?")))
SAMPLE_TOOL_LOOP = Conversation(
    (
        Message("system", "Be brief."),
        _QUESTION,
        Message("assistant", reasoning="I will add them.", calls=(Call("call00001", "add", '{"terms": [2, 3]}'),)),
        Message("tool", "5", call_id="call00001"),
    ),
    (Tool("add", "Adds numbers.", {"type": "object", "properties": {"terms": {"type": "array"}}}),),
)


def check_marking(marking: ChatTemplate, plain: ChatTemplate, vocabulary: Vocabulary) -> None:
    """Refuse a template for which `marking` gives other ids than `plain`, which is the same template unmarked."""
    for conversation in (SAMPLE_CHAT, SAMPLE_TOOL_LOOP):
        try:
            before = plain.render_marked(conversation)
            marked = marking.render_marked(conversation)
            after = plain.render_marked(conversation)
        except RequestError as error:
            raise ModelError(f"an ordinary conversation does not render: {error}") from None
        if before != after:
            continue  # the template prints the time, and that has moved on
        found = MarkedTextEncoder(marking.marks, vocabulary).encode(marked).as_list()
        expected = vocabulary.encode(plain.marks.spell(before))
        if found != expected:
            place = _first_difference(found, expected, vocabulary)
            raise ModelError(
                f"cannot tell the chat template's own control tokens from a client's text at {place!r}; "
                "give a copy that spells each one whole as the chat_template option"
            )


def _first_difference(found: list[int], expected: list[int], vocabulary: Vocabulary) -> str:
    pairs = enumerate(zip_longest(found, expected))
    start = next(index for index, (ours, theirs) in pairs if ours != theirs)
    pieces = [vocabulary.pieces[token] for token in expected[start : start + 8]]
    return b"".join(pieces).decode(errors="replace")
