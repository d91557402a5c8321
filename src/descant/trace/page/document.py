"""The HTML file around the data of one trace or of many. It needs no network."""

import base64
import gzip
import hashlib
import os
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from descant.errors import SetupError

_SCRIPTS = ("dom", "tokens", "events", "inspector", "inputs", "trace", "conversation", "list", "main")
_STYLES = ("page", "list")


def packed(data: Any) -> str:
    """Data enters a page only as base64, so nothing in it can become markup."""
    return base64.b64encode(gzip.compress(msgspec.json.encode(data), 3)).decode()


def write_document(path: Path, packs: Mapping[str, str]) -> None:
    """Write a page. It holds whole conversations, so like a trace it is private to its owner."""
    try:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_document(packs).encode())
    except OSError as error:
        raise SetupError(f"cannot write the page to {path}: {error.strerror}") from None


def _document(packs: Mapping[str, str]) -> str:
    """The policy lets nothing run or load but the page itself, and the images that it holds."""
    style = "\n".join(_asset(f"{name}.css") for name in _STYLES)
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    data = (f'<script id="{name}" type="application/octet-stream">{pack}</script>' for name, pack in packs.items())
    return Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        data="\n".join(data),
    )


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")


def _digest(source: str) -> str:
    digest = hashlib.sha256(source.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
