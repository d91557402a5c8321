"""The `descant` command."""

from descant.cli.app import main

__all__ = ["main"]
