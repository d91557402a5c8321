"""The code in the documentation."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def promised_output(code):
    """What an example's comments say that it prints."""
    return "".join(f"{line}\n" for line in re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE))
