"""The one streaming parser. docs/parsing.md has the contract, and docs/architecture.md the plan."""

from descant.parse.parser import Parser

__all__ = ["Parser"]
