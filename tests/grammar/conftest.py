from functools import cache

import pytest

from tests.grammar.judges import Llguidance, Xgrammar


@pytest.fixture(scope="session", params=[Llguidance, pytest.param(Xgrammar, marks=pytest.mark.oracle)])
def engine(request):
    """Makes a judge from a format and a kind of vocabulary."""
    return cache(request.param)
