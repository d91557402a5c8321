import random

import pytest

from descant import Finish, TextDelta, TextEnd, TextStart, collect
from descant.runner.stop_strings import StopStrings
from tests.support.memory import peak_bytes
from tests.support.server import request_for
from tests.support.turns import hermes_call, thought


def test_text_ends_before_the_stop_string_that_is_complete_first():
    chance = random.Random(0)
    sizes = ((1, 20), (1, 4), (2, 5), (3, 6), (3, 6))
    for _ in range(2000):
        text, *stops = ("".join(chance.choices("abc", k=chance.randint(*size))) for size in sizes)
        ends = ((end, stop) for end in range(len(text) + 1) for stop in sorted(stops, key=len, reverse=True))
        expected = next((text[: end - len(stop)] for end, stop in ends if text[:end].endswith(stop)), text)

        size, stage, passed = chance.randint(1, 6), StopStrings(stops), []
        deltas = [TextDelta(text[start : start + size]) for start in range(0, len(text), size)]
        for event in [TextStart(), *deltas, TextEnd(), Finish("stop")]:
            passed += stage([event])
            if passed and isinstance(passed[-1], Finish):
                break
        assert collect(passed).content == expected
        assert passed.count(TextStart()) == passed.count(TextEnd()) == bool(expected)


def test_many_long_strings_take_little_memory_for_any_number_of_choices():
    stops = [f"{'so ' * 330}{n:02}" for n in range(64)]
    stages, peak = peak_bytes(lambda: [StopStrings(stops) for _ in range(128)])
    assert peak < 3 * sum(map(len, stops))
    passed = stages[0]([TextStart(), *map(TextDelta, ["so "] * 400), TextDelta("4"), TextDelta("2 more")])
    assert (collect(passed).content, passed[-1]) == ("so " * 70, Finish("stop", None, stops[42]))


@pytest.mark.parametrize("batch_size", [1, 3, "all"])
def test_a_stop_string_cuts_neither_reasoning_nor_a_call(hermes, batch_size):
    output = thought("Oslo, then.") + hermes_call() + "\nIt rains in Oslo today." + " word" * 100
    reading = hermes.play(output, batch_size=batch_size).read("chat", request_for("chat", stop="Oslo"), stream=False)
    assert (reading.reasoning, reading.text, reading.finish) == ("Oslo, then.", "It rains in ", "tool_calls")
    assert reading.calls[0].value == {"city": "Oslo"}
    assert reading.output_tokens == len(hermes.model.encode(output.partition(" today")[0]))
    assert not hermes.engine.running
