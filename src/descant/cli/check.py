"""`descant check`: test an endpoint's tool calling."""

import asyncio
from enum import StrEnum
from typing import Annotated

import typer

from descant.errors import SetupError


class ApiName(StrEnum):
    chat = "chat"
    responses = "responses"
    messages = "messages"


def check(
    url: Annotated[str, typer.Argument(metavar="URL", help="The endpoint, with or without /v1.")],
    api: Annotated[
        list[ApiName] | None, typer.Option(help="An API to test. Repeat it for more.", show_default="all three")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="The model to ask for.", show_default="the first in /v1/models")
    ] = None,
    api_key: Annotated[str | None, typer.Option(help="The endpoint's key.", envvar="DESCANT_CHECK_API_KEY")] = None,
    timeout: Annotated[float, typer.Option(min=0.1, max=86400, help="Seconds to wait for each whole reply.")] = 120,
    max_tokens: Annotated[int, typer.Option(min=16, help="The token limit of each reply, reasoning included.")] = 1024,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON, with whole events.")] = False,
) -> None:
    """Test tool calling on any OpenAI- or Anthropic-compatible endpoint.

    Tells the server's faults from the model's poor choices, and exits with 1 on a fault.
    """
    # Imported here so that other commands do not pay for aiohttp and rich.
    from rich.console import Console

    from descant.check import report as reports
    from descant.check.run import check_endpoint

    progress = Console(stderr=True)
    with progress.status("Connecting") as status:

        def announce(api: str, probe: str) -> None:
            status.update(f"{api}: {probe}")
            if not progress.is_interactive:  # a log shows no spinner
                typer.echo(f"{api}: {probe}", err=True)

        report = asyncio.run(
            check_endpoint(
                url,
                apis=[name.value for name in dict.fromkeys(api or ApiName)],
                model=model,
                api_key=api_key,
                timeout=timeout,
                max_tokens=max_tokens,
                on_probe=announce,
            )
        )
    if as_json:
        typer.echo(reports.as_json(report))
    else:
        Console().print(reports.as_table(report))
    if report.has_fault:
        raise typer.Exit(1)
    if not any(result.verdict in ("pass", "model") for result in report.results):
        raise SetupError("nothing was tested: no probe got a call from the endpoint, for the reasons in the report")
