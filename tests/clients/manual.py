"""The examples in docs/clients.md. The tests use those very configurations, so the page cannot go stale."""

import re
from pathlib import Path

_PAGE = Path(__file__).parents[2] / "docs" / "clients.md"


def example(heading, language, url):
    """The first code block in that language under the heading, pointed at the server at `url`."""
    section = _PAGE.read_text(encoding="utf-8").split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1].replace("http://127.0.0.1:8000", url)
