"""`descant parse`: read a model's raw output."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import typer

from descant.core.conversation import Tool
from descant.core.files import decode_text, read_bytes, read_json
from descant.core.reply import collect
from descant.errors import RequestError, SetupError
from descant.parse import Parser


def parse(
    format: Annotated[str, typer.Option(metavar="NAME", help="A format's name (see `descant formats`) or TOML file.")],
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="The model's output.", show_default="standard input")
    ] = None,
    tools: Annotated[
        Path | None, typer.Option(metavar="FILE", help="JSON: a list of tools in any API's shape, or a whole request.")
    ] = None,
    starts_in_reasoning: Annotated[
        bool, typer.Option("--starts-in-reasoning", help="The prompt ended by opening reasoning, as with <think>.")
    ] = False,
    finish: Annotated[Literal["stop", "length"], typer.Option(help="Why the output ended.")] = "stop",
    events: Annotated[bool, typer.Option("--events", help="Print the events instead, one on each line.")] = False,
) -> None:
    """Read a model's raw output, and print the assistant message as JSON."""
    parser = Parser(format, _read_tools(tools) if tools else None, starts_in_reasoning=starts_in_reasoning)
    parsed = parser.feed(_read_output(file)) + parser.finish(finish)
    if events:
        typer.echo(msgspec.json.Encoder().encode_lines(parsed), nl=False)
        return
    reply = collect(parsed)
    message = reply.as_message()
    for written, call in zip(message.get("tool_calls", ()), reply.tool_calls, strict=True):
        written |= {"status": call.status} | ({"repairs": call.repairs} if call.repairs else {})
    typer.echo(msgspec.json.format(msgspec.json.encode(message)))


def _read_output(file: Path | None) -> str:
    """Undo the line ends of an editor or a shell that wrote CRLF for each. Among other line ends, CRLF is data."""
    if file is None or str(file) == "-":
        text = decode_text(sys.stdin.buffer.read(), "standard input")
    else:
        text = decode_text(read_bytes(file), str(file))
    if not 0 < text.count("\n") == text.count("\r\n"):
        return text
    typer.echo("Every line of the output ends in CRLF, so each was read as ending in LF.", err=True)
    return text.replace("\r\n", "\n")


def _read_tools(path: Path) -> tuple[Tool, ...]:
    from descant.api import read_conversation  # imported here so that other commands do not wait for it

    declared = read_json(path)
    if isinstance(declared, dict):
        is_request = not declared.keys().isdisjoint(("tools", "messages", "input"))
        declared = declared.get("tools") or [] if is_request else [declared]
    if not isinstance(declared, list):
        raise SetupError(f"{path}: expected a list of tools, or a request that holds one")
    try:
        return read_conversation({"input": "?", "tools": declared}).tools  # Responses has every kind of tool
    except RequestError as error:
        raise SetupError(f"{path}: {error}") from None
