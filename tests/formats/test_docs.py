"""docs/formats.md says what is so."""

import re
from pathlib import Path

from descant.formats import FORMATS, CallSpelling, Format, format_from_toml
from descant.testing import check_format
from tests.detect.real import CASES, NOT_RECOVERED, REFUSED, TEMPLATES, examined
from tests.detect.renaming import STYLES
from tests.support.corpus import needs_corpus

PAGE = (Path(__file__).parents[2] / "docs" / "formats.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| `(\w+)` \| (.*) \| (yes|once|no) \|(.*)\|$", PAGE, re.MULTILINE)


def test_the_table_is_the_catalogue():
    listed = {name: (models, tuple(re.findall(r"`(\w+)`", aliases))) for name, models, _, aliases in ROWS}
    assert listed == {name: (", ".join(format.models), format.aliases) for name, format in FORMATS.items()}
    assert f"| {len(FORMATS)} of {len(FORMATS)} |" in PAGE


@needs_corpus
def test_the_table_says_which_formats_have_a_template():
    found = [examined(name) for name in TEMPLATES if name != REFUSED]
    checked = {detection.format.name for detection in found if detection.source != "no calls"}
    assert {name for name, _, template, _ in ROWS if template == "yes"} == checked


@needs_corpus
def test_the_counts_are_those_of_the_tests():
    cases, renamings = sum(map(len, CASES.values())), len(CASES) * len(STYLES)
    counts = [(len(TEMPLATES) - 1, len(TEMPLATES)), (cases, cases), (len(CASES), len(CASES))]
    for passed, total in (*counts, (renamings - len(NOT_RECOVERED), renamings)):
        assert f"| {passed:,} of {total:,}" in PAGE


def test_the_example_keeps_the_contract():
    check_format(format_from_toml(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1]))


def test_every_key_is_explained():
    guide = PAGE.partition("## Adding a format")[2]
    assert [key for key in Format.__struct_fields__ + CallSpelling.__struct_fields__ if f"`{key}`" not in guide] == [
        "calls"
    ]
