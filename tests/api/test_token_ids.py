"""`return_token_ids`: a trainer gets every token of a turn, and can tell which the model sampled."""

import pytest

from descant.config import Policy
from tests.support.sdks import assert_valid
from tests.support.server import request_for, site_of

CALL = '<think>\nHm, 🦜.\n</think>\n\n<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'


def tokens_of(site, stream, **fields):
    """The prompt's ids, and the first choice's ids, mask and log probabilities."""
    answer = site.post("chat", request_for("chat", return_token_ids=True, stream=stream, **fields))
    assert_valid("chat", answer)
    chunks = answer.events if stream else [answer.json]
    choices = [chunk["choices"][0] for chunk in chunks]
    ids, mask = (
        [entry for choice in choices for entry in choice.get(key, ())] for key in ("token_ids", "sampled_mask")
    )
    logprobs = [entry for choice in choices if choice.get("logprobs") for entry in choice["logprobs"]["content"]]
    return chunks[0]["prompt_token_ids"], ids, mask, logprobs


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("batch_size", [1, 5, "all"])
def test_every_token_of_a_call_has_its_id_and_its_log_probability(hermes, stream, batch_size):
    hermes.play(CALL, batch_size=batch_size)
    prompt, ids, mask, logprobs = tokens_of(hermes, stream, logprobs=True, return_tokens_as_token_ids=True)
    assert prompt == hermes.engine.requests[0].prompt_ids
    assert (hermes.model.tokens.decode(ids[:-1]), mask) == (CALL, [1] * len(ids))
    assert ids[-1] in hermes.model.tokens.stop_ids
    assert [entry["token"] for entry in logprobs] == [f"token_id:{token}" for token in ids]


@pytest.mark.parametrize("stream", [False, True])
def test_what_descant_wrote_is_marked(hermes, stream):
    hermes.play("<think>\none two three four five six", "Done.", batch_size="all")
    _, ids, mask, logprobs = tokens_of(hermes, stream, thinking_budget=3, logprobs=True)
    written = [token for token, sampled in zip(ids, mask, strict=True) if not sampled]
    assert hermes.model.tokens.decode(written).strip() == "</think>"
    assert hermes.engine.requests[1].prompt_ids[-mask.index(0) - len(written) :] == ids[: mask.index(0) + len(written)]
    assert len(logprobs) == len(ids)


def test_a_bad_call_gets_no_second_try():
    with site_of("hermes", policy=Policy(call_checks="retry")) as site:
        site.play(CALL.replace('"Oslo"', "5").replace("city", "town"))
        choice = site.post("chat", request_for("chat", return_token_ids=True)).json["choices"][0]
    assert (len(site.prompts), choice["message"]["tool_calls"][0]["function"]["arguments"]) == (1, '{"town": 5}')
