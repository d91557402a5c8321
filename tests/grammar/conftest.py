from functools import cache

import pytest

from descant.formats import get_format
from tests.grammar.judges import LlamaCpp, Llguidance, Xgrammar


@pytest.fixture(
    scope="session",
    params=[
        Llguidance,
        pytest.param(Xgrammar, marks=pytest.mark.oracle),
        pytest.param(LlamaCpp, marks=pytest.mark.programs),
    ],
)
def engine(request):
    """Makes a judge from a format and a kind of vocabulary."""
    return cache(lambda format, kind="special": request.param(get_format(format), kind))
