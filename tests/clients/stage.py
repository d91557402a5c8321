"""The model's side of an agent's run: scripted raw turns, and ways for them to go wrong."""

import asyncio
import json
from contextlib import aclosing

from descant.engines.base import Batch
from descant.errors import EngineError
from descant.testing import ReplayEngine

QUESTION = "What will the weather be?"
REASONING = "The user wants a forecast (naïve guess: rain), so I need the tool."
PREAMBLE = "Let me check."
ANSWER = "Expect 7 °C and sleet 🌨."
ENGINE_FAILURE = "the engine caught fire"
_BATCH_SIZES = range(1, 9)


def harmony_turn(reasoning, text, call):
    messages = [f"<|channel|>analysis<|message|>{reasoning}"]
    if text:
        messages.append(f"<|channel|>{'commentary' if call else 'final'}<|message|>{text}")
    if call:
        name, arguments = call[0], json.dumps(call[1], ensure_ascii=False)
        messages.append(f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{arguments}")
    return "<|end|><|start|>assistant".join(messages) + ("<|call|>" if call else "<|return|>")


def qwen_xml_turn(reasoning, text, call):
    """The prompt has opened the reasoning."""
    parts = [f"{reasoning}\n</think>", text]
    if call:
        values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in call[1].items()}
        parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
        parts.append(f"<tool_call>\n<function={call[0]}>\n{parameters}</function>\n</tool_call>")
    return "\n\n".join(filter(None, parts)) + "<|im_end|>"


class Stage:
    def __init__(self, site, format):
        self.site, self.url = site, site.url
        self._turn = {"harmony": harmony_turn, "qwen3_xml": qwen_xml_turn}[format]

    @property
    def prompts(self):
        return self.site.prompts

    def calling(self, name, arguments):
        return self._turn(REASONING, PREAMBLE, (name, arguments))

    def answering(self, text=ANSWER):
        return self._turn("Now I can answer.", text, None)

    def play(self, *turns, **options):
        self._turns = turns
        self.site.play(*turns, **{"batch_size": _BATCH_SIZES} | options)

    def improvise(self, script):
        """`script` gives the turn for each engine request."""
        engine, model = ReplayEngine(script, batch_size=_BATCH_SIZES), self.site.model
        asyncio.run(engine.start(model.tokens, model.encode))
        self.site.engine = engine

    def play_tool_loop(self, name, arguments):
        self.play(self.calling(name, arguments), self.answering())

    def play_until(self, turn, marker, then=""):
        """The engine fails when it comes to `marker` in `turn`. A further request gets the turn `then`."""
        self.play(turn[: turn.index(marker)], then)
        self.site.engine = _FailingOnce(self.site.engine)

    def tokens_before(self, turn, marker):
        return len(self.site.model.encode(turn[: turn.index(marker)]))

    def check_each_prompt_extends_the_last(self, count):
        """Each prompt starts with the ids of the one before, and all that the model wrote but its stop token."""
        prompts = [request.prompt_ids for request in self.site.engine.requests]
        assert len(prompts) == count
        for turn, before, after in zip(self._turns, prompts, prompts[1:], strict=False):
            known = before + self.site.model.encode(turn)[:-1]
            assert after[: len(known)] == known

    def check_second_prompt(self, result, *, reasoning=True):
        """The loop took two turns, and the second was told of the first: each part once, and in order."""
        first, second = self.prompts
        parts = [REASONING] * reasoning + [PREAMBLE, result]
        assert not any(part in first for part in parts)
        assert [second.count(part) for part in (REASONING, PREAMBLE, result)] == [reasoning, 1, 1], second[-2000:]
        assert sorted(parts, key=second.index) == parts


class _FailingOnce:
    """Breaks in place of the first turn's stop token."""

    def __init__(self, engine):
        self._engine, self.requests = engine, engine.requests

    async def generate(self, request):
        failing = not self.requests
        async with aclosing(self._engine.generate(request)) as batches:
            async for batch in batches:
                if failing and batch.ending:
                    yield Batch(batch.ids[:-1])
                    raise EngineError(ENGINE_FAILURE)
                yield batch
