"""A recorded request, read again as the server read it."""

from msgspec.structs import replace

from descant.api import READERS, Encoder, Options, Request, messages, responses
from descant.config.policy import Policy, under_policy
from descant.core.conversation import Conversation
from descant.trace import layout


def read_request(trace: layout.Trace) -> Request[Encoder]:
    """Read the request anew, which gives an encoder that has not been used. Raise RequestError if it is refused."""
    request = trace.request
    server = trace.server
    options = Options(reasoning_field=server.reasoning_field, reasoning_events=server.reasoning_events)
    resolved = request.resolved
    if resolved is None:
        return READERS[request.api](request.body, options)
    if request.api == "messages":
        return messages.read(request.body, options, messages.ThreadPast(resolved.history, resolved.fields))
    return responses.read_resolved(request.body, options, resolved.history, resolved.input, stored=resolved.store)


def under_rules(request: Request[Encoder], rules: layout.Rules) -> tuple[Conversation, Policy]:
    """Give the conversation as it was served, and a policy under which it gets the rules that it had."""
    asked = replace(request.conversation, streamed=request.stream)
    policy = Policy(
        calls="whole" if rules.whole_calls else "live",
        strict_tools=len(rules.strict_tools) == len(asked.tools),
        call_checks=rules.call_checks,
        loop_limit=rules.loop_limit,
        thinking_budget=rules.thinking_budget,
        max_held_tokens=rules.max_held_tokens,
    )
    return under_policy(asked, policy), policy
