"""`descant render`: show the prompt that a request becomes."""

import sys
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from descant.core.conversation import Conversation
from descant.core.files import read_json
from descant.core.printable import printable
from descant.core.tokens import TokenTable
from descant.errors import RequestError, SetupError


def render(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A hub repository, a folder or a GGUF file.")],
    request: Annotated[
        Path, typer.Argument(metavar="REQUEST", help="JSON: a body for Chat Completions, Responses or Messages.")
    ],
    format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A format's name or TOML file.", show_default="detected from the template"),
    ] = None,
    chat_template: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A Jinja file to use in place of the model's template.")
    ] = None,
    tokenizer: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="A hub repository, folder or file to take the vocabulary from."),
    ] = None,
) -> None:
    """Print the prompt for a request. Its token count goes to standard error.

    On a terminal, control tokens are highlighted. The same spelling in a message is text, and is not.
    """
    # Imported here so that other commands do not pay for rich, Jinja and the tokenizer.
    from rich.console import Console

    from descant.model import Model

    conversation = _read_request(request)
    loaded = Model.load(model, format=format, chat_template=chat_template, tokenizer=tokenizer)
    token_ids = loaded.renderer.render(conversation).token_ids
    if Console().is_terminal:
        shown = "".join(_highlighted(token_ids, loaded.tokens))
    else:
        shown = loaded.tokens.decode(token_ids)
    sys.stdout.buffer.write(shown.encode())
    sys.stdout.buffer.flush()
    gap = "\n\n" if sys.stdout.isatty() else ""
    typer.echo(f"{gap}{len(token_ids)} tokens", err=True)


def _read_request(path: Path) -> Conversation:
    from descant.api import read_conversation

    body = read_json(path)
    if not isinstance(body, dict):
        raise SetupError(f'{path}: expected a request, such as {{"messages": [...]}}')
    if body.get("previous_response_id"):
        raise SetupError(f"{path}: previous_response_id: only the server has that response; put its items in input")
    try:
        return read_conversation(body)
    except RequestError as error:
        raise SetupError(f"{path}: {error}") from None


def _highlighted(token_ids: Sequence[int], tokens: TokenTable) -> Iterator[str]:
    controls = set(tokens.controls.values())
    for is_control, run in groupby(token_ids, controls.__contains__):
        text = printable(tokens.decode(list(run)))  # or a message could paint its own text as a control token
        if is_control:
            text = typer.style(text, reverse=True)
        yield text
