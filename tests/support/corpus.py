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
