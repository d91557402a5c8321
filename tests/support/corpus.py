"""The optional corpus of real templates, cases, requests and recordings, found through DESCANT_CORPUS."""

import json
import os
from pathlib import Path

import pytest

CORPUS = Path(os.environ.get("DESCANT_CORPUS") or Path(__file__).parents[3] / "shared")

needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason=f"no corpus at {CORPUS}; set DESCANT_CORPUS")


def corpus_lines(name):
    """The records of a JSON Lines file, or none where the corpus is absent."""
    path = CORPUS / name
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.is_file() else []


def corpus_files(pattern):
    return sorted(CORPUS.glob(pattern))


def tool_schemas(node):
    """Every tool's schema in a request of any API, however deep."""
    if isinstance(node, dict):
        yield from (node[key] for key in ("parameters", "input_schema") if isinstance(node.get(key), dict))
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from tool_schemas(child)
