"""Patterns that JavaScript accepts without its `u` flag mean here what they mean there."""

import json

import pytest

from descant.errors import RequestError
from descant.grammar import Validator
from descant.grammar.javascript import strict_pattern
from descant.grammar.regexes import client_regex


@pytest.mark.parametrize(
    ("pattern", "fits", "breaks"),
    [
        (r"^[\w-\.]+$", "a-b.c", "a,b"),
        (r"^[\w-.]+@[\s-_]$", "a-.@-", "a@A"),
        (r"^[a-\d]+$", "a-1", "b"),
        (r"^[^\d-\s]$", "a", "-"),
        (r"^{{\w+}}$", "{{a}}", "{a}"),
        (r"^a{}b{2}$", "a{}bb", "abb"),
        (r"^a[^]*[b]$", "a\nb", "a\n"),
        (r"^\<\é\>$", "<é>", "é"),
        (r"^\ud83d\ude00+$", "😀", "a"),
    ],
)
def test_it_is_checked_and_enforced(pattern, fits, breaks):
    validator = Validator({"properties": {"const": {"pattern": pattern}}}, "tools")
    assert validator.problem(json.dumps({"const": fits})) is None
    assert "does not match" in validator.problem(json.dumps({"const": breaks}))
    assert client_regex(pattern, anchored=False) is not None

    keys = Validator({"patternProperties": {pattern: True}, "additionalProperties": False}, "tools")
    assert keys.problem(json.dumps({fits: 1})) is None
    assert keys.problem(json.dumps({breaks: 1}))


@pytest.mark.parametrize(
    "pattern", [r"[a-z\d-]{1,3}", r"[-\w]\{\}", r"\p{Lu}\u{1F600}{2,}", r"[^]]", r"[{}]\\", r"\w-\d", r"[\w\-\d]"]
)
def test_a_strict_pattern_is_left_alone(pattern):
    assert strict_pattern(pattern) == pattern


def test_a_value_that_looks_like_a_schema_is_left_alone():
    value = {"pattern": r"[\w-.]"}
    assert Validator({"const": value}, "tools").problem(json.dumps(value)) is None


@pytest.mark.parametrize("pattern", ["[z-a]", "(", r"\y"])
def test_a_mistake_is_still_refused(pattern):
    with pytest.raises(RequestError, match="not a usable JSON Schema"):
        Validator({"pattern": pattern}, "tools")
