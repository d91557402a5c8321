"""Each declaration, hidden from detection, is learned back from a template that writes it."""

import random

import pytest
from msgspec.structs import replace

from descant import collect
from descant.detect import examine_template
from descant.formats import FORMATS, write_turn
from descant.testing import random_turn
from tests.detect.checks import assert_usable
from tests.detect.declared import template_for
from tests.support.cases import assert_reply, parse
from tests.support.sampling import some


@pytest.mark.parametrize("hidden", some(FORMATS.values(), 0, 2), ids=str)
def test_a_hidden_declaration_is_learned_back(hidden):
    # All are hidden, since a near relative would otherwise stand in for it.
    found = examine_template(template_for(hidden), known=())
    assert (found.source, found.format.thinks) == ("learned", hidden.thinks)
    assert_usable(found.format)
    written, chance = replace(hidden, calls=(replace(hidden.calls[0], escape=""),)), random.Random(0)
    for _ in range(6):
        reasoning, text, calls, tools = random_turn(written, chance)
        reasoning = reasoning if hidden.thinks else ""
        output = write_turn(written, reasoning=reasoning, text=text, calls=calls)
        made = [{"name": name, "arguments": arguments} for name, arguments in calls]
        expect = {"reasoning": reasoning, "content": text, "tool_calls": made}
        assert_reply(collect(parse(found.format, [output], tools)), expect, "stop")
