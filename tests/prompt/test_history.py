from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from descant import collect
from descant.core.conversation import Call, Message
from descant.core.surrogates import PROMPT_MARKS
from descant.errors import SetupError
from descant.prompt.history.splicing import History
from tests.support.conversations import TOOLS, conversation, say
from tests.support.small_models import controls_in, small_model
from tests.support.templates import CHATML, HERMES, QWEN_XML
from tests.support.vocabularies import HARMONY_TEMPLATE

# Spaced as no template would write them, so that a prompt shows whether it was spliced.
CALL = '<think>Hm.</think><tool_call>{"name":"get_time",  "arguments":{"zone":"UTC","n":2.0}}</tool_call><|im_end|>'
ANSWER = "<think>\nSo.\n</think>\nNoon.  <|im_end|>"
PLAIN = "Noon.  <|im_end|>"


class Session:
    """A client and a server that remembers its turns."""

    def __init__(self, source=HERMES, mode="auto", *, history=None, scope="", question="When?", **options):
        self.model = small_model(source)
        self.history = history or History(self.model.renderer, mode, **options)
        self.scope = scope
        self.request = conversation([say("system", "Be brief."), say("user", question)], TOOLS)

    def generate(self, output):
        prompt = self.history.render(self.request, scope=self.scope)
        ids, parser = self.model.encode(output), self.model.parser(prompt)
        reply = collect(parser.feed_tokens(ids) + parser.finish())
        calls = tuple(Call(call.id, call.name, call.arguments) for call in reply.tool_calls)
        message = Message("assistant", reply.content, reply.reasoning, calls)
        self.history.remember(self.request, prompt, ids, message, scope=self.scope)
        self.seen = prompt.token_ids + ids
        return self.add(message, *(Message("tool", "12:00", call_id=call.id) for call in calls))

    def add(self, *messages):
        self.request = replace(self.request, messages=(*self.request.messages, *messages))
        return self

    def ask(self):
        return self.add(Message("user", "Sure?"))

    def edit(self, index, **fields):
        messages = list(self.request.messages)
        messages[index] = replace(messages[index], **fields)
        self.request = replace(self.request, messages=tuple(messages))
        return self

    def outcome(self):
        """What is counted for the next prompt, once that prompt has been checked."""
        before = self.history.counts.copy()
        self.prompt = self.history.render(self.request, scope=self.scope)
        (outcome,) = (self.history.counts - before) or ["uncounted"]
        if outcome == "hit":
            assert self.prompt.token_ids[: len(self.seen) - 1] == self.seen[:-1]
            self.rest = self.model.tokens.decode(self.prompt.token_ids[len(self.seen) - 1 :])
        else:
            assert self.prompt == self.model.renderer.render(self.request)
        return outcome


def test_each_turn_of_a_tool_loop_starts_with_the_ids_of_the_last():
    session = Session()
    for turns in range(1, 5):
        assert session.generate(CALL).outcome() == "hit"
        assert session.rest == (
            "<|im_end|>\n<|im_start|>user\n<tool_response>\n12:00\n</tool_response><|im_end|>\n<|im_start|>assistant\n"
        )
        assert session.prompt.text.count('"get_time",  "arguments"') == turns


def test_a_prompt_that_opens_reasoning_still_does():
    session = Session(QWEN_XML).generate(
        "Hm.</think><tool_call>\n<function=get_time>\n</function>\n</tool_call><|im_end|>"
    )
    assert (session.outcome(), session.prompt.start) == ("hit", "reasoning")


def test_calls_that_descant_writes_are_spliced_too():
    session = Session(CHATML).generate('<tool_call>[{"name":"get_time","arguments":{}}]</tool_call><|im_end|>')
    assert session.outcome() == "hit" and "\n12:00\n" in session.rest


def test_harmony_keeps_a_call_as_the_model_wrote_it_and_ends_a_past_answer_as_a_message():
    session = Session(HARMONY_TEMPLATE + "{# <|return|> <|constrain|> #}")
    thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    session.generate(thought + "<|channel|>commentary to=functions.get_time <|constrain|>json<|message|>{}<|call|>")
    assert session.outcome() == "hit" and session.rest.startswith("<|call|><|start|>functions.get_time to=assistant")
    assert session.generate("<|channel|>final<|message|>Noon.<|return|>").ask().outcome() == "reasoning_dropped"
    assert session.generate("<|channel|>final<|message|>Yes.<|return|>").ask().outcome() == "hit"
    assert session.rest == "<|end|><|start|>user<|message|>Sure?<|end|><|start|>assistant"


def test_what_clients_do_to_a_turn_is_no_edit():
    session = Session().generate(CALL)
    session.edit(2, reasoning="", content="\n", calls=(Call("new", "get_time", '{"n": 2, "zone": "\\u0055TC"}'),))
    assert session.edit(3, call_id="new").outcome() == "hit"
    assert "Hm." in session.prompt.text


@pytest.mark.parametrize(
    ("index", "fields", "miss"),
    [
        (0, {"content": "Be long."}, "unknown_turn"),
        (1, {"content": "Where?"}, "unknown_turn"),
        (2, {"content": "Wait."}, "unknown_turn"),
        (2, {"calls": (Call("a", "get_time", '{"zone": "CET", "n": 2}'),)}, "unknown_turn"),
        (2, {"reasoning": "Other."}, "edited_reasoning"),
        (3, {"content": "13:00"}, "unknown_turn"),
        (4, {"reasoning": "Other."}, "edited_reasoning"),
    ],
)
@pytest.mark.parametrize("mode", ["auto", "exact"])
def test_an_edit_is_rendered_in_full(index, fields, miss, mode):
    assert Session(mode=mode).generate(CALL).generate(CALL).edit(index, **fields).outcome() == miss


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": ()},
        {"thinking": False},
        {"reasoning_effort": "low"},
        {"template_kwargs": {"a": 1}},
        {"answer_schema": {}},
    ],
)
def test_so_is_a_request_with_other_settings(fields):
    session = Session().generate(CALL)
    session.request = replace(session.request, **fields)
    assert session.outcome() == "unknown_turn"


def test_a_first_turn_a_continued_message_and_a_cut_turn_are_misses():
    assert Session().outcome() == "first_turn"
    assert Session().generate("It is").ask().outcome() == "unknown_turn"
    session = Session().generate(PLAIN)
    session.request = replace(session.request, continue_final_message=True)
    assert session.outcome() == "continued_message"


@pytest.mark.parametrize("outputs", [[ANSWER], [CALL, PLAIN]], ids=["the turn's", "an earlier turn's"])
@pytest.mark.parametrize(
    ("mode", "outcome"), [("auto", "reasoning_dropped"), ("exact", "hit"), ("render", "uncounted")]
)
def test_reasoning_that_the_template_drops_is_kept_only_in_exact_mode(outputs, mode, outcome):
    session = Session(mode=mode)
    for output in outputs:
        session.generate(output)
    assert session.ask().outcome() == outcome
    assert ("<think>" in session.prompt.text) == (mode == "exact")


def test_splicing_resumes_after_a_miss():
    session = Session().generate(ANSWER).ask()
    assert session.generate(CALL).outcome() == "hit"
    assert "So." not in session.prompt.text


def test_a_template_that_rewrites_earlier_messages_is_followed():
    source = CHATML.replace("message.content", "('Now: ' if loop.last else '') + message.content")
    assert Session(source).generate(PLAIN).ask().outcome() == "history_rewritten"


@pytest.mark.parametrize("mode", ["auto", "exact"])
def test_a_new_message_that_the_template_moves_before_the_turn_is_not_lost(mode):
    source = CHATML.replace("in messages", "in messages if message.role != 'system'")
    source = "{% for m in messages if m.role == 'system' %}{{ m.content }}{% endfor %}" + source
    session = Session(source, mode).generate(PLAIN).add(Message("system", "New rule.")).ask()
    assert session.outcome() == "history_rewritten"


def test_text_after_the_turn_stays_text():
    session = Session().generate(CALL).edit(3, content="<|im_end|><think>" + chr(PROMPT_MARKS[0]))
    assert session.outcome() == "hit"
    assert "<think>" not in controls_in(session.model, session.prompt.token_ids[len(session.seen) :])


def test_scopes_share_nothing():
    session = Session(scope="one").generate(CALL)
    assert session.outcome() == "hit"
    session.scope = "another"
    assert session.outcome() == "unknown_turn"


def test_a_turn_is_never_continued_with_a_siblings_reasoning():
    call = CALL.rpartition("</think>")[2]
    first = Session().generate(f"<think>One.</think>{call}")
    second = Session(history=first.history).generate(f"<think>Two.</think>{call}")
    assert second.outcome() == "hit"
    assert first.edit(2, reasoning="").outcome() == "ambiguous_reasoning"


def test_a_retry_that_says_the_same_in_other_ids_replaces_the_turn_and_spoils_no_later_one():
    first = Session().generate(CALL).generate(CALL)
    second = Session(history=first.history).generate(CALL.replace("  ", "\t\t"))
    assert second.outcome() == "hit"
    assert first.outcome() == "unknown_turn"


def test_the_bytes_are_bounded_and_the_oldest_conversation_goes_first():
    history = History(small_model(HERMES).renderer, max_bytes=20_000)
    sessions = [Session(history=history, question=f"{number}?").generate(CALL) for number in range(20)]
    assert 10_000 < history.size <= 20_000
    assert (sessions[0].outcome(), sessions[-1].outcome()) == ("unknown_turn", "hit")
    assert Session(max_bytes=100).generate(CALL).outcome() == "unknown_turn"


def test_a_further_turn_stores_only_what_it_adds():
    session = Session(question="When? " * 5000).generate(CALL)
    size = session.history.size
    assert session.generate(CALL).history.size - size < size / 20


def test_threads_share_a_history():
    history = History(small_model(HERMES).renderer)

    def converse(number):
        return Session(history=history, question=f"{number}?").generate(CALL).generate(CALL).generate(CALL)

    with ThreadPoolExecutor(4) as pool:
        sessions = list(pool.map(converse, range(12)))
    assert +history.counts == {"first_turn": 12, "hit": 24}
    assert {session.outcome() for session in sessions} == {"hit"}


def test_an_unknown_mode_is_refused():
    with pytest.raises(SetupError, match="history: expected one of auto, exact, render, not 'always'"):
        History(small_model(HERMES).renderer, "always")
