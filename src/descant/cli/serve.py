"""`descant serve`. Its options are declared in descant.config."""

import inspect
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from descant.cli.demo import DEFAULT_MODEL
from descant.cli.flags import parameters_for
from descant.cli.logs import log_to_stderr
from descant.config import STRUCTS
from descant.errors import SetupError

_MODEL = typer.Argument(
    metavar="MODEL",
    envvar="DESCANT_MODEL",
    help=(
        "A Hugging Face repository, a folder or a GGUF file. Only the embedded engine needs its weights. "
        f"Default: {DEFAULT_MODEL}, on the embedded engine."
    ),
    show_default=False,
    show_envvar=False,
)


_CONFIG = typer.Option(
    "--config",
    metavar="FILE",
    help="A TOML file with these options, and a table for each model. SIGHUP reads it again.",
    rich_help_panel="Model",
    show_default=False,
    show_envvar=False,
)


def serve(
    context: typer.Context,
    model: Annotated[str | None, _MODEL] = None,
    config: Annotated[Path | None, _CONFIG] = None,
    **flags: Any,
) -> None:
    """Serve Chat Completions, Responses and Messages in front of an engine.

    Each option is also a variable, such as DESCANT_ENGINE_URL. A list's members are separated by commas.
    """
    # Imported here so that other commands do not wait for the server's libraries.
    from descant.cli.planning import Planner
    from descant.server.hosting.process import serve_until_signal

    if model and config:
        raise SetupError(f"{config} names the models, so leave out {model}")
    sources = {key: context.get_parameter_source(key) for key in flags}
    given = {key for key, source in sources.items() if source and source.name != "DEFAULT"}
    planner = Planner(model, config, flags, given)
    set_up = partial(log_to_stderr, planner.process.log_level)
    serve_until_signal(planner, planner.process.workers, set_up, reloads=config is not None)


# Typer reads a command's flags from its signature and its annotations.
*_OWN_PARAMETERS, _ = inspect.signature(serve).parameters.values()
_PARAMETERS = [*_OWN_PARAMETERS, *parameters_for(STRUCTS)]
serve.__signature__ = inspect.Signature(_PARAMETERS)  # type: ignore[attr-defined]
serve.__annotations__ = {parameter.name: parameter.annotation for parameter in _PARAMETERS}
