import asyncio

import pytest

from descant.engines import EngineOptions, ReplayEngine, open_engine
from descant.engines.replay import load_script
from descant.errors import EngineError, SetupError
from tests.engines.driving import END, OTHER_END, complete, encode, request, started, table


def play(engine, times=1, **sampling):
    async def scenario():
        async with started(engine):
            return [await complete(engine, **sampling) for _ in range(times)]

    return asyncio.run(scenario())


def sizes(**settings):
    (output,) = play(ReplayEngine([[5] * 39], **settings))
    return [len(batch.ids) for batch in output.batches[1:]]


def test_turns_play_in_a_circle_and_end_in_one_stop_token():
    outputs = play(ReplayEngine(["<|im_start|>a", [7, OTHER_END], ""]), times=4)
    assert [output.ids for output in outputs] == [[1, 81, END], [7, OTHER_END], [END], [1, 81, END]]


def test_a_stop_token_inside_a_turn_does_not_stop_it():
    assert play(ReplayEngine(["a<|im_end|>b"]))[0].text == "a<|im_end|>b<|im_end|>"


def test_a_script_may_be_a_function_of_the_request():
    engine = ReplayEngine(lambda asked: table().decode(asked.prompt_ids).upper())
    assert play(engine, prompt="hello")[0].text == "HELLO<|im_end|>"
    assert engine.requests == [request("hello")]


def test_batch_sizes():
    assert sizes(batch_size=16) == [16, 16, 8]
    assert sizes(batch_size="all") == [40]
    drawn = sizes(batch_size=range(1, 9), seed=1)
    assert drawn == sizes(batch_size=range(1, 9), seed=1) != sizes(batch_size=range(1, 9), seed=2)
    assert (sum(drawn), max(drawn) <= 8) == (40, True)


@pytest.mark.parametrize(("limit", "reason"), [(2, "length"), (3, "stop")])
def test_the_token_limit_counts_the_stop_token(limit, reason):
    (output,) = play(ReplayEngine(["one two"]), max_tokens=limit)
    assert (output.ids, output.ending.reason) == ([*encode("one two"), END][:limit], reason)


def test_only_a_generation_that_was_left_early_counts_as_cancelled():
    async def scenario():
        async with started(ReplayEngine(["one two"], batch_size="all")) as engine:
            for batches in (1, 2):
                stream = engine.generate(request())
                for _ in range(batches):
                    await anext(stream)
                assert engine.running == 2 - batches
                await stream.aclose()
                assert (engine.running, engine.cancelled) == (0, 1)

    asyncio.run(scenario())


def test_it_is_ready_between_start_and_close():
    async def scenario(engine):
        assert not engine.ready
        async with started(engine):
            assert engine.ready
        assert not engine.ready

    asyncio.run(scenario(ReplayEngine(["a"])))


def test_the_list_of_requests_is_bounded():
    engine = ReplayEngine([""])
    play(engine, times=300)
    assert len(engine.requests) == 256


def test_bad_scripts():
    for batch_size in (0, [], "some"):
        with pytest.raises(SetupError, match="batch_size"):
            ReplayEngine(["a"], batch_size=batch_size)
    with pytest.raises(SetupError, match="no turns"):
        ReplayEngine([])
    with pytest.raises(EngineError, match="token id -1"):
        play(ReplayEngine([[-1]]))


@pytest.mark.parametrize(
    ("name", "text", "turns"),
    [
        ("a.json", '["one", "two"]', ["one", "two"]),
        ("a.txt", '["one", "two"]', ["one", "two"]),
        ("a.txt", '[{"name": "f"}]\r\n', ['[{"name": "f"}]']),
    ],
)
def test_script_files(tmp_path, name, text, turns):
    (path := tmp_path / name).write_bytes(text.encode("utf-16"))
    assert load_script(path) == turns
    engine = open_engine("replay", model="m", options=EngineOptions(script=path))
    assert play(engine)[0].text == f"{turns[0]}<|im_end|>"


@pytest.mark.parametrize("text", ['["one",]', "[1]"])
def test_a_broken_json_script_is_not_played_as_text(tmp_path, text):
    (path := tmp_path / "a.json").write_text(text)
    with pytest.raises(SetupError, match=r"a\.json"):
        load_script(path)
