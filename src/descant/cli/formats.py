"""`descant formats`: list the formats, or show one model's."""

from pathlib import Path
from textwrap import fill
from typing import Annotated, NamedTuple

import typer
from msgspec.structs import replace

from descant.core.files import read_text
from descant.errors import FormatError, ModelError, SetupError
from descant.formats import FORMATS, Format, format_to_toml, get_format, write_turn
from descant.formats.writer import stop_marker

_TEMPLATE_SUFFIXES = (".jinja", ".jinja2", ".j2", ".txt")
_HOW = {
    "known": "Detected: it reads back what the chat template writes.",
    "partial match": "Detected from its markers alone.",
    "learned": "Learned from the chat template, and checked on turns that played no part in that.",
    "response_template": "Taken from the checkpoint's response_template.",
    "template's words": "Detected: the chat template writes no past calls, but it points to this format.",
    "vocabulary": "Inferred from the control tokens: the chat template knows of tools, but shows no call.",
    "fallback": (
        "This is a fallback: no call format of the model's own was found. Descant writes a tool prompt that asks for "
        "this one, and a call in any other format comes out as text. If the model has a format, give it with --format."
    ),
}


class _Found(NamedTuple):
    format: Format
    how: str


def formats(
    model: Annotated[
        str | None,
        typer.Argument(
            metavar="[MODEL]",
            help="A hub repository, model folder, GGUF file, chat template, format name or format file.",
            show_default=False,
        ),
    ] = None,
    as_toml: Annotated[bool, typer.Option("--toml", help="Print only the declaration, to save and edit.")] = False,
    tokenizer: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="A hub repository, folder or file to take the vocabulary from."),
    ] = None,
) -> None:
    """List the built-in formats, or show how a model writes reasoning and tool calls.

    A format file is also put through the contract test.
    """
    if model is None:
        if as_toml:
            raise SetupError("--toml prints one declaration: give a MODEL or a format's name")
        if tokenizer is not None:
            raise SetupError("--tokenizer supplies a model's vocabulary: give the MODEL too")
        _print_catalogue()
        return
    format, how = _find(model, tokenizer)
    declaration = format_to_toml(replace(format, models=(), aliases=()))  # those do nothing in a file
    if as_toml:
        typer.echo(declaration, nl=False)
        return
    # Not through rich, which would read `[THINK]` as a style and wrap a declaration's lines.
    typer.echo(f"{_heading(f'Format: {format}')}\n{fill(how, 100)}\n")
    typer.echo(f"{_heading('A sample turn')}\n{_sample(format)}\n")
    typer.echo(_heading("The declaration (save it with --toml, and use it with --format FILE.toml)"))
    typer.echo(declaration, nl=False)


def _print_catalogue() -> None:
    # Imported here so that other commands do not pay for rich.
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    table.add_column("Format", no_wrap=True)
    table.add_column("Models")
    table.add_column("Also named", overflow="fold")
    for name, format in sorted(FORMATS.items()):
        table.add_row(name, ", ".join(format.models), ", ".join(format.aliases))
    Console().print(table)


def _find(model: str, tokenizer: str | None) -> _Found:
    if tokenizer is not None:
        return _detected(model, is_template=False, tokenizer=tokenizer)
    path = Path(model).expanduser()
    suffix = path.suffix.lower()
    if suffix == ".toml":
        return _tested(path)
    if suffix in _TEMPLATE_SUFFIXES or (path.is_file() and suffix != ".gguf"):
        return _detected(path, is_template=True)
    if path.exists() or suffix == ".gguf" or "/" in model:
        return _detected(model, is_template=False)
    return _Found(get_format(model), "Built in. A model's own template may lay it out differently.")


def _tested(path: Path) -> _Found:
    from descant.testing import check_format

    format = get_format(path)
    try:
        check_format(format)
    except AssertionError as error:
        raise FormatError(f"{path} fails the contract test: {error}") from None
    return _Found(format, f"Declared in {path}. It passes the contract test.")


def _detected(source: str | Path, *, is_template: bool, tokenizer: str | None = None) -> _Found:
    # Imported here so that other commands do not pay for Jinja and the tokenizer.
    from descant.detect import examine_template
    from descant.loading.checkpoint import load_checkpoint

    if is_template:
        found = examine_template(read_text(source))
    else:
        checkpoint = load_checkpoint(source, tokenizer)
        if not checkpoint.template:
            raise ModelError(f"{checkpoint.name} has no chat template; give the template's file or a format's name")
        found = examine_template(
            checkpoint.template,
            special_tokens=checkpoint.special_tokens,
            response_template=checkpoint.response_template,
            control_tokens=checkpoint.vocabulary.controls,
        )
    return _Found(found.format, f"{_HOW[found.source]} {found.note}".strip())


def _sample(format: Format) -> str:
    reasoning = "The user wants a forecast." if format.thinks else ""
    calls = [("get_weather", {"city": "Oslo", "days": 2})]
    turn = write_turn(format, reasoning=reasoning, text="Let me check.", calls=calls)
    return turn + stop_marker(format, after_calls=True)


def _heading(text: str) -> str:
    return typer.style(text, bold=True)
