"""A model without its weights: it writes prompts, and makes the parser for what follows them."""

import logging
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace as replace_fields

from descant.core.chat_shapes import read_messages
from descant.core.conversation import Conversation, JsonObject, Message
from descant.core.files import read_text
from descant.core.tool_shapes import ToolLike, read_tools
from descant.core.validate import convert
from descant.detect import detect_format
from descant.errors import ModelError, RequestError
from descant.formats import Format, get_format
from descant.loading.checkpoint import Checkpoint, load_checkpoint
from descant.parse import Parser
from descant.prompt.rendered import Prompt
from descant.prompt.renderer import Renderer
from descant.prompt.writers import format_without_template
from descant.rollout import Rollout, supervised

logger = logging.getLogger("descant")


class Model:
    """A vocabulary, a chat template and a format. Make one with `load`. Safe to share between threads."""

    def __init__(self, checkpoint: Checkpoint, renderer: Renderer) -> None:
        self.name = checkpoint.name
        self.format = renderer.format
        self.tokens = renderer.tokens
        self.context_length = checkpoint.context_length
        self.sampling = checkpoint.sampling  # the defaults that the model's makers chose
        self.renderer = renderer  # for the rest of Descant: its type is not public
        self._vocabulary = checkpoint.vocabulary

    @classmethod
    def load(
        cls,
        source: str | Path,
        *,
        format: Format | str | Path | None = None,
        chat_template: str | Path | None = None,
        tokenizer: str | Path | None = None,
    ) -> Self:
        """Load a model from a hub repository, a folder or a GGUF file. No weights are downloaded.

        `format` is a name, a TOML file or a Format; by default it is detected from the template. `chat_template` is a
        Jinja file to use in place of the model's own. `tokenizer` is a hub repository, a folder or a file that
        supplies the vocabulary in place of the model's own.
        """
        # The options are read first, so that a mistake in one shows before anything is downloaded.
        chosen = None
        if format is not None:
            chosen = get_format(format)
        template = None
        if chat_template is not None:
            template = _read_template(chat_template)

        checkpoint = load_checkpoint(source, tokenizer)
        if template:
            checkpoint = replace(checkpoint, template=template, template_without_tools=None, template_family=None)
        if chosen is None:
            chosen = _detect(checkpoint)
        renderer = Renderer(checkpoint, chosen, keep_template=template is not None)
        logger.info("%s: format %s; %s", checkpoint.name, chosen, renderer.writer.describe())
        return cls(checkpoint, renderer)

    @classmethod
    def from_tokenizer(
        cls, tokenizer: Any, *, format: Format | str | Path | None = None, chat_template: str | Path | None = None
    ) -> Self:
        """Make a model from a tokenizer or processor of transformers, with the tokens and template it has now."""
        if not hasattr(tokenizer, "save_pretrained"):
            raise ModelError(f"expected a tokenizer of transformers, not {type(tokenizer).__name__}; or use Model.load")
        with tempfile.TemporaryDirectory() as folder:
            tokenizer.save_pretrained(folder)
            model = cls.load(folder, format=format, chat_template=chat_template)
        model.name = getattr(tokenizer, "name_or_path", "") or type(tokenizer).__name__
        return model

    def render(
        self,
        messages: Iterable[Message | Mapping[str, Any]],
        tools: Iterable[ToolLike] | None = None,
        *,
        thinking: bool | None = None,
        reasoning_effort: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        continue_final_message: bool = False,
    ) -> Prompt:
        """Write the prompt for messages and tools in Chat Completions shape."""
        conversation = _conversation(messages, tools, thinking, reasoning_effort, chat_template_kwargs)
        conversation = replace_fields(conversation, continue_final_message=continue_final_message)
        return self.renderer.render(conversation).unpacked()

    def rollout(
        self,
        messages: Iterable[Message | Mapping[str, Any]],
        tools: Iterable[ToolLike] | None = None,
        *,
        thinking: bool | None = None,
        reasoning_effort: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> Rollout:
        """Start a rollout, whose first prompt is the one that `render` writes."""
        return Rollout(self.renderer, _conversation(messages, tools, thinking, reasoning_effort, chat_template_kwargs))

    def supervised(
        self,
        messages: Iterable[Message | Mapping[str, Any]],
        tools: Iterable[ToolLike] | None = None,
        *,
        thinking: bool | None = None,
        reasoning_effort: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> Rollout:
        """Make a rollout of a finished conversation, in which the assistant's turns count as sampled."""
        messages = list(messages)
        for index, message in enumerate(messages):
            if isinstance(message, Mapping) and message.get("weight", 1) != 1:
                raise RequestError("all of the assistant's turns are trained on", param=f"messages[{index}].weight")
        return supervised(
            self.renderer, _conversation(messages, tools, thinking, reasoning_effort, chat_template_kwargs)
        )

    def parser(self, prompt: Prompt) -> Parser:
        """Make a parser for one reply to `prompt`. It knows the tools, and whether the prompt opened reasoning."""
        return Parser(self.format, prompt.tools, start=prompt.start, tokens=self.tokens)

    def encode(self, text: str) -> list[int]:
        """Encode text in which a control token's spelling is that token, as in a model's raw output."""
        return self._vocabulary.encode(text)

    def __repr__(self) -> str:
        return f"<Model {self.name} in format {self.format}>"


def _conversation(
    messages: Iterable[Message | Mapping[str, Any]],
    tools: Iterable[ToolLike] | None,
    thinking: bool | None,
    reasoning_effort: str | None,
    chat_template_kwargs: Mapping[str, Any] | None,
) -> Conversation:
    return Conversation(
        read_messages(messages),
        read_tools(tools),
        thinking=thinking,
        reasoning_effort=reasoning_effort,
        template_kwargs=convert(chat_template_kwargs or {}, JsonObject, "chat_template_kwargs"),
    )


def _read_template(path: str | Path) -> str:
    template = read_text(path)
    if not template.strip():
        raise ModelError(f"{path}: the chat template is empty")
    return template


def _detect(checkpoint: Checkpoint) -> Format:
    if not checkpoint.template:
        return format_without_template(checkpoint)
    return detect_format(
        checkpoint.template,
        special_tokens=checkpoint.special_tokens,
        response_template=checkpoint.response_template,
        control_tokens=checkpoint.vocabulary.controls,
    )
