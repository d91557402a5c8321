"""Where the model starts again after a bad call that the client has not seen.

If only its form was wrong, that is the call's opening, and a grammar then holds the model to the markup, the tools'
names and their arguments' types. But a grammar would turn a tool that does not exist into one that does, and a value
that is out of bounds into one that is not. The model may never have wanted either. So there it is told, as an agent
would tell it, and is as free as before.
"""

from dataclasses import replace as replace_fields

from msgspec.structs import replace

from descant.core.conversation import Call, Conversation, Message, Tool, TurnStart
from descant.core.reply import Reply
from descant.core.tokens import TokenTable
from descant.parse.blocks import Opening
from descant.prompt.rendered import PackedPrompt
from descant.runner.call_gate import BadCall
from descant.runner.loose_schemas import as_meant, types_only

MOST_TRIES = 3


def told(conversation: Conversation, reply: Reply, bad_call: BadCall) -> Conversation:
    """Add the call to the conversation, with the error that its client would have answered."""
    call = Call(bad_call.start.id, bad_call.start.name, bad_call.arguments or "{}")
    earlier = conversation.messages
    begun = ""
    if conversation.continue_final_message:
        begun = earlier[-1].content
        earlier = earlier[:-1]
    attempt = Message("assistant", begun + reply.content, reply.reasoning, (call,))
    problem = f"the tool {call.name} is not available"
    if bad_call.cause == "schema":
        problem = bad_call.flaw.problem
    error = Message("tool", f"Error: {problem}.", call_id=call.id, name=call.name)
    return replace(conversation, messages=(*earlier, attempt, error), continue_final_message=False)


def with_a_call_required(conversation: Conversation) -> Conversation:
    """The model has chosen to make a call. Requiring one is what brings the schemas into the grammar."""
    tools = tuple(_loosened(tool) for tool in conversation.tools)
    return replace(conversation, tools=tools, tool_choice=replace(conversation.tool_choice, mode="required"))


def _loosened(tool: Tool) -> Tool:
    if tool.strict:
        return tool
    return replace(tool, parameters=types_only(as_meant(tool.parameters)))


def up_to(opening: Opening, prompt: PackedPrompt, output_ids: list[int], tokens: TokenTable) -> PackedPrompt:
    """Add to a prompt all that the model wrote before a call."""
    ids = output_ids[: opening.tokens_read]
    while ids and ids[-1] in tokens.stop_ids and not opening.unread.endswith(tokens.decode(ids[-1:])):
        ids.pop()
    unwanted = len(opening.unread.encode())
    dropped = b""
    while ids and len(dropped) < unwanted:
        dropped = tokens.pieces[ids.pop()] + dropped
    # A token may hold both the end of what is kept and the start of the call.
    ids += tokens.spell(dropped[: max(len(dropped) - unwanted, 0)])
    if not tokens.decode(ids).strip():
        ids = []

    start: TurnStart = "calls" if opening.continues else "answer"
    return replace_fields(
        prompt, token_ids=prompt.token_ids + ids, start=start, spell=lambda: prompt.text + tokens.decode(ids)
    )
