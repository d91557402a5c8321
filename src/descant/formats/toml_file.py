"""Formats as TOML files."""

import tomllib
from pathlib import Path

import msgspec
import tomli_w

from descant.errors import FormatError
from descant.files import read_text
from descant.formats.declaration import Format

VERSION = 1


def load_format(path: str | Path) -> Format:
    return format_from_toml(read_text(path), str(path))


def format_from_toml(text: str, origin: str = "the format") -> Format:
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise FormatError(f"{origin}: not valid TOML: {error}") from None
    if (version := table.pop("version", VERSION)) != VERSION:
        raise FormatError(f"{origin}: version: this Descant reads version {VERSION}, not {version!r}")
    for key in ("reasoning", "text", "stop", "models", "aliases", "calls"):
        if isinstance(table.get(key), str | dict):  # one spelling needs no list
            table[key] = [table[key]]
    try:
        return msgspec.convert(table, Format)
    except msgspec.ValidationError as error:
        raise FormatError(f"{origin}: {str(error).replace('`$.', '`')}") from None


def format_to_toml(format: Format) -> str:
    return tomli_w.dumps({"version": VERSION, **msgspec.to_builtins(format)})
