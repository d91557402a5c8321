"""How each model family writes a turn, as inert data."""

from pathlib import Path

from descant.formats.catalog import FORMATS, named_format
from descant.formats.declaration import CallSpelling, Format, Header
from descant.formats.toml_file import format_from_toml, format_to_toml, load_format
from descant.formats.writer import write_turn

__all__ = [
    "FORMATS",
    "CallSpelling",
    "Format",
    "Header",
    "format_from_toml",
    "format_to_toml",
    "get_format",
    "load_format",
    "write_turn",
]


def get_format(format: Format | str | Path) -> Format:
    """A format from its name, an alias or the path of a TOML file."""
    if isinstance(format, Format):
        return format
    if isinstance(format, Path) or format.lower().endswith(".toml"):
        return load_format(format)
    return named_format(format)
