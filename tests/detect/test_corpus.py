"""Real templates. DESCANT_EXHAUSTIVE=1 tries every batching and every renaming, where the default takes turns."""

import re

import pytest

from descant import FormatError
from descant.detect import examine_template
from descant.formats import write_turn
from descant.formats.patterns import split
from descant.testing import check_format
from tests.detect.checks import assert_reads, assert_usable
from tests.detect.real import CASES, NOT_RECOVERED, REFUSED, TEMPLATES, examined, source_of
from tests.detect.renaming import STYLES, Renaming, markers_of
from tests.support.cases import batchings
from tests.support.corpus import needs_corpus
from tests.support.sampling import some

pytestmark = needs_corpus


def _without_free_choices(text):
    """Ids, and the space after a key inside JSON arguments."""
    return re.sub(r'(?<="id": ")\w+|(?<=\[CALL_ID\])\w+|(?<=<\|tool_call:begin\|>)\w+|(?<="text":) ', "", text)


def test_a_template_for_something_else_is_refused_in_its_own_words():
    with pytest.raises(FormatError, match=r"cannot be probed.*User role must provide.*--format"):
        examined(REFUSED)


# Every other template writes calls that its format reads back.
NOT_CONFIRMED = {
    # It closes its calls after the second, however many there are.
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": ("deepseek_v3", "partial match"),
    "LFM2-8B-A1B": ("lfm2", "template's words"),
    "LFM2.5-Instruct": ("lfm2", "template's words"),
    "ibm-granite-granite-3.3-2B-Instruct": ("granite", "template's words"),
    # This copy lacks the maker's tool prompt, so only the vocabulary can tell.
    "HuggingFaceTB-SmolLM3-3B": ("json_array", "fallback"),
    "google-gemma-2-2b-it": ("json_array", "fallback"),
    "llama-cpp-rwkv-world": ("json_array", "fallback"),
    "microsoft-Phi-3.5-mini-instruct": ("json_array", "fallback"),
}


@pytest.mark.parametrize("name", sorted(TEMPLATES.keys() - {REFUSED}))
def test_every_template_gets_a_built_in_format(name):
    found = examined(name)
    if name in NOT_CONFIRMED:
        assert (found.format.name, found.source) == NOT_CONFIRMED[name]
    else:
        assert found.source == "known"
    check_format(found.format, turns=3)


def test_a_template_that_has_only_a_role_for_results_gets_its_format_from_the_vocabulary():
    controls = ["<|im_start|>", "<|im_end|>", "<|python_tag|>", "<tool_call>", "</tool_call>"]
    found = examine_template(source_of("HuggingFaceTB-SmolLM3-3B"), control_tokens=controls)
    assert (found.format.name, found.source) == ("hermes", "vocabulary")


@pytest.mark.parametrize("name", CASES)
def test_cases_pass_with_the_detected_format(name):
    format = examined(name).format
    for number, case in enumerate(CASES[name]):
        assert case["format"] in (None, format.name)
        for pieces in some(batchings(case["output"]), number, 10):
            assert_reads(format, case, pieces)


@pytest.mark.parametrize("name", CASES)
def test_the_detected_variant_writes_calls_as_the_template_does(name):
    format = examined(name).format
    case = next(case for case in CASES[name] if case["id"].endswith("/unicode"))
    written = write_turn(format, calls=[("fn", {"text": "VALUE"})])
    for piece in written.removeprefix(format.opening).removesuffix(format.closing).strip().split("VALUE"):
        assert _without_free_choices(piece) in _without_free_choices(case["output"])
    for case in CASES[name]:
        if reasoning := case["expect"]["reasoning"]:
            opener, closer = split(format.reasoning[0], "reasoning")
            assert ("" if case["starts_in_reasoning"] else opener) + reasoning + closer.rstrip() in case["output"]


@pytest.mark.parametrize("name", some(CASES, 0, 5))
def test_with_every_declaration_hidden_the_format_is_learned(name):
    learned = examine_template(source_of(name), known=()).format
    for case in CASES[name]:
        assert_reads(learned, case)
    assert_usable(learned)


_RENAMINGS = [(name, style) for name in CASES for style in STYLES if (name, style) not in NOT_RECOVERED]


@pytest.mark.parametrize(("name", "style"), some(_RENAMINGS, 0, 21))
def test_with_its_markers_renamed_the_format_is_learned(name, style):
    original = examined(name).format
    renaming = Renaming(markers_of(original), style)
    found = examine_template(renaming.template(source_of(name)))
    assert found.source in ("learned", "known")
    assert original.thinks or not found.format.thinks
    for case in CASES[name]:
        assert_reads(found.format, renaming.case(case))
    assert_usable(found.format)
