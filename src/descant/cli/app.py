"""The commands."""

from importlib.metadata import version
from typing import Annotated

import typer

from descant.cli.check import check
from descant.cli.connect import connect
from descant.cli.demo import demo
from descant.cli.formats import formats
from descant.cli.parse import parse
from descant.cli.render import render
from descant.cli.replay import replay
from descant.cli.serve import serve
from descant.cli.traces import traces

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo)
app.command(context_settings={"auto_envvar_prefix": "DESCANT"})(serve)
for command in (connect, parse, render, formats, traces, replay, check):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"descant {version('descant')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Correct reasoning, text and tool calls from any open model, on Chat Completions, Responses and Messages."""
