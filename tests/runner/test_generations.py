"""One reply from several generations, and the record of who wrote each token. No server takes part."""

import asyncio

from msgspec.structs import replace

from descant.config import Policy
from descant.core.conversation import Conversation, Message, Tool
from descant.engines import ReplayEngine
from descant.runner import Runner
from tests.server.pipeline import model_in
from tests.support.turns import hermes_call, thought

TOOL = Tool("get_weather", parameters={"properties": {"city": {"type": "string"}}, "required": ["city"]})
ASKING = Conversation((Message("user", "Weather?"),), (TOOL,))
OSLO, ROME = (hermes_call(f'{{"city": "{city}"}}') for city in ("Oslo", "Rome"))


def run(script, conversation=ASKING, policy=None, batch_size=3):
    async def scenario():
        engine = ReplayEngine(script, batch_size=batch_size)
        runner = await Runner.start(model_in("hermes"), engine, policy or Policy())
        job = runner.prepare(conversation)
        events = [event async for _, events in runner.run(job) for event in events]
        return events, job.replies[0], engine.requests

    return asyncio.run(scenario())


def test_each_token_says_whether_it_was_sampled_or_written():
    _, reply, _ = run([thought("abcdefgh"), "Hi."], policy=Policy(thinking_budget=3))
    turn = reply.generations[0].turn
    decode = model_in("hermes").tokens.decode
    sources = [span.source for span in turn.outcome.spans]
    assert sources == ["sampled", "written", "sampled"]
    assert decode(turn.outcome.spans[1].ids) == "\n</think>\n\n"
    assert [token for span in turn.outcome.spans for token in span.ids] == turn.output_ids


def test_the_operators_sampling_values_are_for_requests_that_set_none():
    asking = replace(ASKING, sampling=replace(ASKING.sampling, top_p=0.5))
    _, _, (request,) = run(["Hi."], asking, policy=Policy(temperature=0.25, top_p=0.9))
    assert (request.sampling.temperature, request.sampling.top_p) == (0.25, 0.5)
