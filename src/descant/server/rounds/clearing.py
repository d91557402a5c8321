"""Removes old results and reasoning from a prompt, where the request asks for that."""

from collections.abc import Sequence

from msgspec.structs import replace

from descant.core.conversation import Conversation
from descant.core.events import Cleared
from descant.core.shortening import Clearing, ClearReasoning, ClearResults, without_reasoning, without_results
from descant.server.rounds.rounds import Rounds


async def cleared(
    conversation: Conversation, clearings: Sequence[Clearing], rounds: Rounds
) -> tuple[Conversation, list[Cleared]]:
    reports = []
    for clearing in clearings:
        if isinstance(clearing, ClearReasoning):
            messages, count = without_reasoning(conversation.messages, clearing)
        else:
            messages, count = without_results(conversation.messages, clearing)
        if not count:
            continue
        before = await rounds.count(conversation)
        if isinstance(clearing, ClearResults) and not _is_due(clearing, conversation, before, rounds):
            continue
        shorter = replace(conversation, messages=messages)
        saved = max(before - await rounds.count(shorter), 0)
        if isinstance(clearing, ClearReasoning):
            reports.append(Cleared("reasoning", count, saved))
        elif saved >= clearing.at_least_tokens:
            reports.append(Cleared("results", count, saved))
        else:
            continue
        conversation = shorter
    return conversation, reports


def _is_due(clearing: ClearResults, conversation: Conversation, tokens: int, rounds: Rounds) -> bool:
    if clearing.most_calls is None:
        return tokens > rounds.threshold(clearing.most_tokens)
    return sum(len(message.calls) for message in conversation.messages) > clearing.most_calls
