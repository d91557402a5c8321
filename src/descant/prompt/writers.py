"""The two ways to write a prompt as marked text: with the model's chat templates, or with Descant's own Harmony.

Descant writes Harmony itself because the published template cannot write all that the model was trained on. It stands
in only for a template that opens a conversation exactly as it does, so a fine-tune keeps its own prompt.
"""

from collections.abc import Collection
from typing import TypeAlias

from descant.core.conversation import Conversation, Message
from descant.errors import ModelError, RequestError
from descant.formats import Format, get_format
from descant.loading.checkpoint import Checkpoint
from descant.loading.vocabulary import Marker
from descant.prompt.harmony.messages import render_harmony
from descant.prompt.marking_check import check_marking
from descant.prompt.marks import MARK, PromptMarks, scrub
from descant.prompt.template.chat_template import ChatTemplate

_OPENING = Conversation((Message("user", "What is 2 + 3?"),))


class TemplateWriter:
    """Writes with the model's template. Of two, it chooses as transformers does: by whether the request has tools."""

    def __init__(self, checkpoint: Checkpoint, source: str, format: Format, markers: Collection[str]) -> None:
        self.template = _checked_template(source, checkpoint, format, markers)
        self._family = checkpoint.template_family
        self._without_tools: ChatTemplate | None = None
        if checkpoint.template_without_tools:
            self._without_tools = _checked_template(checkpoint.template_without_tools, checkpoint, format, markers)

    @property
    def marks(self) -> PromptMarks:
        return self.template.marks

    def write(self, conversation: Conversation) -> str:
        if conversation.tools or self._without_tools is None:
            return self.template.render_marked(conversation)
        # Each template numbers its own marks, and callers know only one numbering.
        spellings = self._without_tools.marks.spellings
        marked = self._without_tools.render_marked(conversation)
        return MARK.sub(lambda found: self.marks.of(spellings[found[0]]), marked)

    def describe(self) -> str:
        """Say who writes which part of a prompt, for the log."""
        template = self.template
        if self._family:
            return f"the model has no chat template, so Descant uses its own for {self._family}"
        if template.traits.writes_calls and template.declares_tools:
            return "the chat template writes the tool prompt"
        if template.traits.writes_calls:
            return "the chat template ignores tools, so Descant writes the tool prompt"
        if template.declares_tools:
            return "the chat template writes the tool prompt but no calls, so Descant writes earlier calls"
        return "the chat template ignores tools and calls, so Descant writes the tool prompt and earlier calls"


class HarmonyWriter:
    """Writes Harmony without a template."""

    FORMAT = get_format("harmony")

    def __init__(self, format: Format, markers: Collection[str]) -> None:
        self.template = None
        self.marks = PromptMarks(markers)
        self._format = format
        self._markers = markers

    def __reduce__(self) -> tuple[object, ...]:
        """A helper process makes its own."""
        return HarmonyWriter, (self._format, self._markers)

    @classmethod
    def stands_in(cls, checkpoint: Checkpoint, format: Format) -> bool:
        """Tell whether this writer takes the place of the checkpoint's template, or of its lack of one."""
        if format.name != cls.FORMAT.name:
            return False
        if not checkpoint.template:
            return True
        try:
            theirs = ChatTemplate(checkpoint.template, checkpoint.special_tokens).render(_OPENING)
        except RequestError:
            return False
        return theirs == "".join(render_harmony(_OPENING, format))

    def write(self, conversation: Conversation) -> str:
        marked = []
        for part in render_harmony(scrub(conversation), self._format):
            if isinstance(part, Marker):
                part = self.marks.of(part)
            marked.append(part)
        return "".join(marked)

    def describe(self) -> str:
        return "Descant writes the prompt in Harmony"


Writer: TypeAlias = TemplateWriter | HarmonyWriter


def choose_writer(checkpoint: Checkpoint, format: Format, markers: Collection[str], *, keep_template: bool) -> Writer:
    """Return the writer for a model. With `keep_template`, nothing stands in for the template."""
    if not keep_template and HarmonyWriter.stands_in(checkpoint, format):
        return HarmonyWriter(format, markers)
    if not checkpoint.template:
        raise no_template(checkpoint)
    return TemplateWriter(checkpoint, checkpoint.template, format, markers)


def format_without_template(checkpoint: Checkpoint) -> Format:
    """Return the format that Descant can write by itself in this vocabulary, or say that a template is needed."""
    format = HarmonyWriter.FORMAT
    if all(marker in checkpoint.vocabulary.controls for marker in format.stop):
        return format
    raise no_template(checkpoint)


def no_template(checkpoint: Checkpoint) -> ModelError:
    return ModelError(
        f"{checkpoint.name} has no chat template, and Descant has none for its family. If it is a base model, use its "
        "instruct version. If its maker writes prompts in Python, give a Jinja file as the chat_template option"
    )


def _checked_template(source: str, checkpoint: Checkpoint, format: Format, markers: Collection[str]) -> ChatTemplate:
    marking = ChatTemplate(source, checkpoint.special_tokens, format=format, markers=markers)
    plain = ChatTemplate(source, checkpoint.special_tokens, format=format)
    check_marking(marking, plain, checkpoint.vocabulary)
    return marking
