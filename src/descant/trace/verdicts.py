"""What was wrong with each call of a turn, whether or not the server was asked to check it.

The parser's status says only that a call was well formed. A verdict also knows the request's tools and its limits.
"""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from descant.core.conversation import Conversation, JsonObject
from descant.formats import Format
from descant.runner.call_rules import CallRules
from descant.trace import layout
from descant.trace.breaks import find_break
from descant.trace.convert import load_vocabulary
from descant.trace.leaks import markup_of

Status: TypeAlias = Literal["ok", "repaired", "dropped", "unfinished", "invalid", "cut", "undeclared", "schema", "leak"]

_LIMIT_FIELDS = ("max_completion_tokens", "max_output_tokens", "max_tokens")


class Verdict(NamedTuple):
    block: int | None  # a call, a text that holds markup, or none for a call that left no event
    status: Status
    problem: str = ""
    at: int | None = None  # where in the block's text the problem lies


class Judge:
    def __init__(self, conversation: Conversation, body: JsonObject, generation: layout.Generation, format: Format):
        self._rules = CallRules(replace(conversation, call_checks="retry"))
        self._names = [tool.name for tool in conversation.tools]
        self._parallel = conversation.tool_choice.parallel
        self._body = body
        self._generation = generation
        self._markup = markup_of(format)

    def verdicts(self, turn: layout.Turn) -> Iterator[Verdict]:
        """Yield one verdict for each call, and one for each text that holds markup."""
        sent = {call.id: call for call in turn.reply.calls} if turn.reply else {}
        for number, block in enumerate(turn.events):
            if block.kind == "call":
                yield self._on_call(number, block, sent.get(block.id), turn)
            elif block.kind == "text":
                yield from self._on_text(number, block, turn)
        if self._is_cut_between_blocks(turn) and self._markup.ends_in_call_header(self._output(turn)):
            yield Verdict(None, "cut", self._cut_before_name(turn))

    def _on_call(self, number: int, call: layout.Block, sent: layout.Block | None, turn: layout.Turn) -> Verdict:
        follows_a_call = turn.reply is not None and bool(turn.reply.calls)
        if not sent and follows_a_call and not self._parallel:
            return Verdict(number, "dropped", "the request allows only one call, so the turn ended where this began")
        flaw = self._rules.of_name(call.name)
        if flaw:
            return Verdict(number, "undeclared", flaw.problem + self._nearest_name(call.name))
        if call.status == "truncated":
            return Verdict(number, "cut", f"the call was cut {self._limit(turn)}", max(len(call.text) - 1, 0))
        if call.status == "invalid":
            return Verdict(number, "invalid", *find_break(call.text))
        if call.status == "open":
            return Verdict(number, "unfinished", "the turn broke off inside this call")
        if sent and sent.status == "repaired":
            call = sent  # the server may have left out arguments that were null
        flaw = self._rules.of_arguments(call.name, call.text, "ok", held=True)
        if flaw:
            return Verdict(number, "schema", flaw.problem)
        if not sent and follows_a_call and self._generation.rules.loop_limit:
            limit = self._generation.rules.loop_limit
            return Verdict(number, "dropped", f"the model repeated this call more often than --loop-limit {limit}")
        if not sent and turn.reply:
            return Verdict(number, "dropped", "the turn had already been ended, by a stop string or a bad call")
        status: Status = "repaired" if call.status == "repaired" else "ok"
        cause = self._rules.why_unchecked(call.name, call.text)
        return Verdict(number, status, cause and f"its arguments were not checked against the schema: {cause}")

    def _on_text(self, number: int, block: layout.Block, turn: layout.Turn) -> Iterator[Verdict]:
        leaks = list(self._markup.leaks(block.text, self._generation.vocabulary.controls))
        if turn.reply:  # a stop string may have ended the text before them
            leaks = [leak for leak in leaks if leak.marker in turn.reply.content]
        openers = [leak for leak in leaks if leak.opens_call and self._names]
        is_cut = block.status == "truncated"
        if is_cut and openers and all(leak.precedes_name for leak in leaks if leak.at >= openers[-1].at):
            yield Verdict(number, "cut", self._cut_before_name(turn), openers[-1].at)
        elif is_cut and self._markup.begins_bare_call(block.text, self._names):
            yield Verdict(number, "cut", self._cut_before_name(turn), 0)
        elif openers:
            problem = f"{openers[0].marker} opens a call, but no tool's name can be read after it"
            yield Verdict(number, "invalid", problem, openers[0].at)
        elif leaks:
            yield Verdict(number, "leak", f"the text holds the markup {leaks[0].marker}", leaks[0].at)

    def _is_cut_between_blocks(self, turn: layout.Turn) -> bool:
        is_cut = turn.reply is not None and turn.reply.finish_reason == "length"
        return is_cut and all(block.status != "truncated" for block in turn.events)

    def _output(self, turn: layout.Turn) -> str:
        ids = [token for batch in turn.batches for token in batch.ids]
        return load_vocabulary(self._generation.vocabulary).decode(ids)

    def _cut_before_name(self, turn: layout.Turn) -> str:
        return f"a call was cut before its name ended, {self._limit(turn)}"

    def _nearest_name(self, name: str) -> str:
        if name in self._names:
            return ""
        nearest = get_close_matches(name, self._names, n=1)
        return f"; the nearest tool is {nearest[0]!r}" if nearest else ""

    def _limit(self, turn: layout.Turn) -> str:
        """Say which limit ended a turn."""
        limit = self._generation.rules.max_tokens
        share = turn.max_tokens if isinstance(turn, layout.SecondTry) else limit
        if turn.reply and turn.reply.output_tokens < share:
            return f"by the engine after {turn.reply.output_tokens:,} tokens, though Descant allowed {share:,}"
        shared = f", of which earlier tries had left {share:,}" if share < limit else ""
        for field in _LIMIT_FIELDS:
            if self._body.get(field) == limit:
                return f"at the request's limit of {limit:,} tokens ({field}){shared}"
        prompt = len(self._generation.prompt_ids)
        return f"at the {limit:,} tokens for which the context had room after a prompt of {prompt:,}{shared}"
