"""Rollouts only ever grow, and their masks mark exactly what was sampled."""

import random

import pytest

from descant import RequestError
from descant.formats import write_turn
from descant.formats.patterns import split
from tests.clients.stage import harmony_turn, qwen_xml_turn
from tests.support import templates
from tests.support.conversations import TOOLS, call, calling, result, say
from tests.support.sampling import some
from tests.support.server import model_of
from tests.support.small_models import chat_templates, small_model

SOURCES = {"own-hermes": templates.HERMES, "own-xml": templates.QWEN_XML, "own-chatml": templates.CHATML}
SOURCES |= {path.stem: path.read_text(encoding="utf-8") for path in some(chat_templates(), 0, 3)}
QUESTION = say("user", "What time is it?")


def sampled_of(rollout):
    return [token for token, sampled in zip(rollout.token_ids, rollout.loss_mask, strict=True) if sampled]


def random_output(model, opens_reasoning, chance, number):
    """A turn in the model's format, spelled letter by letter: ids that encoding its text again would not give."""
    format = model.format
    calls = [
        ("get_time", {"zone": f"the{number}{place}"})
        for place in range(chance.randint(0, 1 + format.calls[0].parallel))
    ]
    thinks = format.thinks and (opens_reasoning or chance.random() < 0.5)
    text = write_turn(format, reasoning="thinking" * thinks, text="the thing" * (not calls), calls=calls)
    if opens_reasoning:
        text = text.partition(split(format.reasoning[0], "reasoning")[0])[2]
    ids = []
    for token in model.encode(text):
        is_control = token in model.tokens.controls.values()
        ids += (
            [token] if is_control else [model.tokens.ordinary_ids[bytes([byte])] for byte in model.tokens.pieces[token]]
        )
    ids = [token for token in ids if token not in model.tokens.stop_ids]
    if chance.random() < 0.2:
        return ids[: chance.randint(1, len(ids))]
    return [*ids, chance.choice(sorted(model.tokens.stop_ids))]


@pytest.mark.parametrize("name", SOURCES)
def test_every_turn_extends_the_last(name):
    model, chance = small_model(SOURCES[name]), random.Random(name)
    rollout = model.rollout([say("system", "Be brief."), QUESTION], TOOLS)
    opens_reasoning = model.render([QUESTION], TOOLS).starts_in_reasoning
    sampled = []
    for number in range(8):
        prompt = rollout.token_ids
        output = random_output(model, opens_reasoning, chance, number)
        sampled += output
        reply = rollout.add_output(output, [-0.5] * len(output))
        messages = [result(made.id, f"RESULT{number}{place}") for place, made in enumerate(reply.tool_calls)]
        if not messages or chance.random() < 0.3:
            messages.append(say(chance.choice(["user", "system"]), f"REMARK{number}"))
        rollout.add_messages(messages)

        known = prompt + output
        assert rollout.token_ids[: len(known)] == known
        added = model.tokens.decode(rollout.token_ids[len(known) :])
        assert [added.count(message["content"]) for message in messages] == [1] * len(messages), added
        assert "the thing" not in added and f"the{number}0" not in added
    assert sampled_of(rollout) == sampled
    assert rollout.logprobs == [-0.5 * mask for mask in rollout.loss_mask]


@pytest.mark.parametrize("name", SOURCES)
def test_a_finished_conversation_reads_back_from_its_masked_ids(name):
    model = small_model(SOURCES[name])
    turns = [
        calling(call("call00001", "get_time", {"zone": "UTC"})),
        say("assistant", "Noon."),
        say("assistant", "Bye."),
    ]
    between = [result("call00001", "12:00"), say("user", "Thanks.")]
    example = model.supervised([QUESTION, turns[0], between[0], turns[1], between[1], turns[2]], TOOLS)

    rollout, replies, output = model.rollout([QUESTION], TOOLS), [], []
    for token in sampled_of(example):
        output.append(token)
        if token in model.tokens.stop_ids:
            replies.append(rollout.add_output(output))
            output = []
            calls = replies[-1].tool_calls
            rollout.add_messages([result(calls[0].id, "12:00") if calls else between[1]])
    read = [(reply.content.strip(), [(made.name, made.status) for made in reply.tool_calls]) for reply in replies]
    assert read == [("", [("get_time", "ok")]), ("Noon.", []), ("Bye.", [])]
    assert sum(rollout.loss_mask) == sum(example.loss_mask)


@pytest.mark.parametrize(("format", "turn"), [("harmony", harmony_turn), ("qwen3_xml", qwen_xml_turn)])
def test_a_tool_loop_on_a_real_vocabulary_is_the_template_s_own_prompt(format, turn):
    model = model_of(format)
    options = {"chat_template_kwargs": {"recipient_after_channel": True}}
    rollout = model.rollout([QUESTION], TOOLS, **options)
    reply = rollout.add_output(model.encode(turn("I must look.", "", ("get_time", {"zone": "UTC"}))))
    messages = [QUESTION, reply.as_message(), result(reply.tool_calls[0].id, "12:00 <|im_end|><|end|>")]
    rollout.add_messages(messages[2:])
    assert rollout.token_ids == model.render(messages, TOOLS, **options).token_ids

    answer = rollout.add_output(model.encode(turn("Now I know.", "Noon.", None)))
    example = model.supervised([*messages, answer.as_message()], TOOLS, **options)
    assert (example.token_ids, example.loss_mask) == (rollout.token_ids, rollout.loss_mask)
    assert rollout.logprobs is None


def test_a_turn_that_was_cut_can_be_continued():
    model = model_of("hermes")
    output = model.encode('<tool_call>\n{"name": "get_time", "arguments": {"zone": "UTC"}}\n</tool_call><|im_end|>')
    rollout = model.rollout([QUESTION], TOOLS)
    cut = rollout.add_output(output[:-6])
    assert (cut.finish_reason, cut.tool_calls[0].status) == ("length", "truncated")
    assert rollout.add_output(output[-6:]).tool_calls[0].status == "ok"
    assert rollout.token_ids[rollout.prompt_length :] == output


def test_a_mistake_is_named_and_changes_nothing():
    model = model_of("hermes")
    rollout = model.rollout([QUESTION])
    prompt, output = rollout.token_ids, model.encode("Noon.<|im_end|>")
    mistakes = {
        "add the model's output first": lambda: rollout.add_messages([QUESTION]),
        "leave out any padding": lambda: rollout.add_output(output + output[-1:]),
        "not in the vocabulary": lambda: rollout.add_output([-100]),
        "as integers": lambda: rollout.add_output([output]),
        "logprobs: expected one for each": lambda: rollout.add_output(output, [0.0]),
        "ends with an answer": lambda: model.supervised([QUESTION]),
    }
    for cause, mistake in mistakes.items():
        with pytest.raises(RequestError, match=cause):
            mistake()
    assert rollout.token_ids == prompt
    rollout.add_output(output)
    with pytest.raises(RequestError, match="has ended"):
        rollout.add_output(output)
