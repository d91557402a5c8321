"""A replay as one HTML file that needs no network."""

from pathlib import Path

from descant.errors import SetupError
from descant.trace.page.data import page_data
from descant.trace.page.document import packed, write_document
from descant.trace.replay_file import Replay


def write_page(replay: Replay, path: Path) -> None:
    if path.exists() and path.samefile(replay.path):
        raise SetupError(f"cannot write the page to {path}, which is the trace itself")
    write_document(path, {"data": packed(page_data(replay))})
