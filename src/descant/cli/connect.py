"""`descant connect`: print a coding agent's settings for a running server."""

import asyncio
from typing import Annotated, Literal

import msgspec
import typer

from descant.cli import client_settings
from descant.cli.client_settings import KEY_VARIABLE, Served
from descant.errors import SetupError

_PATIENCE_SECONDS = 15
_LEAST_FOR_CLAUDE_CODE = 40960  # with less, it compacts its history again and again, and then gives up
_CLIENTS = {
    "claude-code": (client_settings.claude_code, 'Set these in your shell: eval "$(descant connect claude-code)"'),
    "codex": (client_settings.codex, "Put each of these two parts in the file that it names."),
    "opencode": (client_settings.opencode, "Put this in opencode.json."),
}


class _Card(msgspec.Struct):
    id: str
    max_model_len: int | None = None
    input_modalities: tuple[str, ...] = ("text",)


class _Cards(msgspec.Struct):
    data: list[_Card]


def connect(
    client: Annotated[Literal["claude-code", "codex", "opencode"], typer.Argument(help="The agent to set up.")],
    url: Annotated[
        str, typer.Option("--url", metavar="URL", help="The server, with or without /v1.")
    ] = "http://127.0.0.1:8000",
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of the server's models.", show_default="the first")
    ] = None,
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="The server's key. It is not printed.", envvar=KEY_VARIABLE)
    ] = None,
) -> None:
    """Print the settings with which a coding agent uses a running server. No file is changed."""
    root = url.strip().rstrip("/").removesuffix("/v1")
    card = _choose(asyncio.run(_fetch_cards(root, api_key)), model)
    if card.max_model_len is None:
        raise SetupError(f"the server at {root} does not know its context length; start it with --context-length")
    write, advice = _CLIENTS[client]
    typer.echo(advice, err=True)
    if client == "claude-code" and card.max_model_len < _LEAST_FOR_CLAUDE_CODE:
        problem = f"a context of {card.max_model_len:,} tokens is too small for Claude Code"
        typer.echo(f"Warning: {problem}. Give the engine at least {_LEAST_FOR_CLAUDE_CODE:,}.", err=True)
    if api_key:
        typer.echo(f"The settings take the key from {KEY_VARIABLE}, so export that first.", err=True)
    typer.echo(write(Served(root, card.id, card.max_model_len, card.input_modalities, bool(api_key))))


async def _fetch_cards(root: str, api_key: str | None) -> list[_Card]:
    import aiohttp  # imported here so that other commands do not wait for it

    headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_PATIENCE_SECONDS)) as session,
            session.get(f"{root}/v1/models", headers=headers, allow_redirects=False) as response,
        ):
            status = response.status
            content = await response.read()
    except ValueError:
        raise SetupError("--url looks like http://127.0.0.1:8000, and --api-key is one line of text") from None
    except (aiohttp.ClientError, TimeoutError):
        raise SetupError(
            f"no server answers at {root}; start `descant serve`, or name its address with --url"
        ) from None
    if status == 401:
        problem = "refused this key" if api_key else "needs its key"
        raise SetupError(f"the server at {root} {problem}; give its key with --api-key or in {KEY_VARIABLE}")
    try:
        return msgspec.json.decode(content, type=_Cards).data
    except msgspec.DecodeError:
        raise SetupError(f"{root}/v1/models gave no list of models (HTTP {status}); is --url right?") from None


def _choose(cards: list[_Card], name: str | None) -> _Card:
    for card in cards:
        if name in (None, card.id):
            return card
    raise SetupError(f"--model: the server has {', '.join(card.id for card in cards) or 'no model'}, not {name!r}")
