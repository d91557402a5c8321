"""Rearranges messages into an order that a template takes, losing none of their text.

The steps, in order:

1. Gather the leading system messages, and add Descant's own instructions to them.
2. Pair each call with its result, and put both in a form that the template writes. Images that a result cannot hold go
   into a user's message after it.
3. Move the system text into the first user message, if the template would lose it.
4. Add filler turns where the template insists that the user speaks first, or that the two sides take turns.
5. Write calls into their turn's text, if the template writes none.

Each step changes a conversation only if it has something that the template was found to refuse or drop, so an ordinary
conversation reaches the template as the client sent it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from descant.core.content import Content, Image, joined
from descant.core.conversation import Message, Role
from descant.prompt.template.image_traits import ImageTraits
from descant.prompt.template.tool_prompt import ToolPrompt
from descant.prompt.template.traits import Traits

# What stands in where a template insists on a turn that the conversation lacks.
_USER_FILLER = Message("user", "Continue.")
_ASSISTANT_FILLER = Message("assistant", "OK.")
_IMAGE_FOLLOWS = Content("[an image, which follows in the next message]")


def arrange(
    messages: Sequence[Message],
    instructions: str,
    traits: Traits,
    images: ImageTraits,
    tool_prompt: ToolPrompt,
    *,
    awaits_answer: bool,
) -> list[Message]:
    """Return the messages to render. `instructions` are Descant's own, and go at the end of the system message."""
    system, rest = _separate_system(messages, traits)
    system = _complete_system(system, instructions, traits)

    if rest and rest[0].role == "tool" and traits.needs_user_first:
        rest.insert(0, _USER_FILLER)  # a result that is told by the user is still no question
    rest = _rewrite_tool_loops(rest, traits, tool_prompt)
    if any(message.images for message in rest) and not images.in_results:
        rest = _move_images_out_of_results(rest)
    rest = [message for message in rest if not _is_empty_answer(message) or traits.takes_empty_answer]
    if awaits_answer and rest and rest[-1].calls and not traits.writes_unanswered_calls:
        rest.append(_USER_FILLER)

    if system and not _keeps_system(rest, traits):
        rest = _prepend_user(_merge(system).content, rest)
        system = []

    if not _starts_with_user(rest) and traits.needs_user_first:
        rest.insert(0, _USER_FILLER)
    if traits.alternates:
        rest = _alternate(rest)

    if any(message.calls for message in rest) and not traits.writes_calls:
        rest = [tool_prompt.with_calls_as_text(message) for message in rest]
    return system + rest


def _separate_system(messages: Sequence[Message], traits: Traits) -> tuple[list[Message], list[Message]]:
    """Return the leading system messages, and the rest."""
    system: list[Message] = []
    rest: list[Message] = []
    for message in messages:
        if message.role == "developer" and not traits.has_developer_role:
            message = replace(message, role="system")
        if message.role not in ("system", "developer"):
            rest.append(message)
        elif not rest:
            system.append(message)
        else:
            _add_late_instruction(rest, message, traits)
    return system, rest


def _add_late_instruction(messages: list[Message], instruction: Message, traits: Traits) -> None:
    """Add a system message that is not at the start, in the first role that the template takes there.

    Within a tool loop, many templates take a user's message for a new question, and drop all reasoning before it.
    Others move a system message to the top. Either loses the engine's cache, so there it joins the result before it.
    """
    roles: list[Role] = ["user"]
    if instruction.role == "developer" or traits.takes_late_system:
        roles.insert(0, instruction.role)
    if messages[-1].role == "tool":
        roles = [role for role in roles if role in traits.roles_within_loop]
    if roles:
        messages.append(replace(instruction, role=roles[0]))
        return
    note = instruction.content
    if not note.lstrip().startswith("<system-reminder>"):
        note = f"<system-reminder>\n{note}\n</system-reminder>"
    result = messages[-1]
    messages[-1] = result.with_body(joined([result.body, Content(note)], "\n\n"))


def _move_images_out_of_results(messages: list[Message]) -> list[Message]:
    arranged: list[Message] = []
    for are_results, group in groupby(messages, lambda message: message.role == "tool"):
        run = list(group)
        images = tuple(replace(image, at=0) for message in run for image in message.images)
        if not are_results or not images:
            arranged += run
            continue
        arranged += map(_pointing_at_images, run)
        arranged.append(Message("user", "These are the images that the tool returned.", images=images))
    return arranged


def _pointing_at_images(result: Message) -> Message:
    parts = (_IMAGE_FOLLOWS if isinstance(part, Image) else Content(part) for part in result.body.parts())
    return result.with_body(joined(parts))


def _complete_system(system: list[Message], instructions: str, traits: Traits) -> list[Message]:
    """Add the instructions to the last system message, and merge the messages if the template takes only one."""
    if instructions:
        last = _merge([*system[-1:], Message("system", instructions)])
        system = [*system[:-1], last]
    roles = [message.role for message in system]
    if len(system) > 1 and roles != ["system", "developer"] and not traits.takes_several_systems:
        return [_merge(system)]
    return system


def _keeps_system(rest: list[Message], traits: Traits) -> bool:
    """Tell whether the template writes a system message that stands before these messages."""
    if traits.always_writes_system:
        return True
    ends_with_user = bool(rest) and rest[-1].role == "user"
    return ends_with_user and traits.has_system_role


def _rewrite_tool_loops(messages: Sequence[Message], traits: Traits, tool_prompt: ToolPrompt) -> list[Message]:
    """Put each turn with calls, and the results that follow it, in a form that the template writes."""
    rewritten: list[Message] = []
    for index, message, results in _with_results(messages):
        if message is None:
            untold = results
        elif not message.calls:
            rewritten.append(message)
            untold = results
        else:
            turn, answers, untold = _pair(message, results, index)
            if traits.writes_calls:
                rewritten += _in_template_turns(turn, answers, traits, tool_prompt)
            elif traits.writes_results:
                rewritten += [turn, *_with_tool_names(answers, turn)]
            else:
                rewritten.append(tool_prompt.with_calls_as_text(turn))
                untold = answers + untold
        if untold:  # the template has no place for these, so the user tells them
            told = [tool_prompt.as_user_message(result) for result in untold]
            rewritten.append(_merge(told, "\n"))
    return rewritten


def _with_results(messages: Sequence[Message]) -> list[tuple[int, Message | None, list[Message]]]:
    """Group each message with its index and the results after it. Results at the very start follow None."""
    results: list[Message] = []
    groups: list[tuple[int, Message | None, list[Message]]] = [(0, None, results)]
    for index, message in enumerate(messages):
        if message.role == "tool":
            results.append(message)
        else:
            results = []
            groups.append((index, message, results))
    return groups


def _pair(turn: Message, results: list[Message], index: int) -> tuple[Message, list[Message], list[Message]]:
    """Return the turn with an id of its own for each call, the results of those calls, and those that answer none.

    A result finds its call by id or else in order. Most templates write no ids, so results go in their calls' order.
    """
    sent_ids = [call.id for call in turn.calls]
    if "" in sent_ids or len(set(sent_ids)) < len(sent_ids):
        calls = [replace(call, id=f"c{index:05}{place:03}") for place, call in enumerate(turn.calls)]
        turn = replace(turn, calls=tuple(calls))
    elif sent_ids == [result.call_id for result in results]:
        return turn, results, []

    waiting: dict[str, list[int]] = defaultdict(list)  # the places of the calls with each id, last first
    for place in reversed(range(len(sent_ids))):
        waiting[sent_ids[place]].append(place)

    answers: dict[int, Message] = {}
    unknown = []
    for result in results:
        places = waiting[result.call_id]
        if places:
            answers[places.pop()] = result
        else:
            unknown.append(result)

    unanswered = [place for place in range(len(sent_ids)) if place not in answers]
    answers.update(zip(unanswered, unknown, strict=False))
    paired = [replace(answers[place], call_id=turn.calls[place].id) for place in sorted(answers)]
    return turn, paired, unknown[len(unanswered) :]


def _with_tool_names(results: list[Message], turn: Message) -> list[Message]:
    """Name each result's tool now, since the calls are about to become text."""
    names = {call.id: call.name for call in turn.calls}
    return [replace(result, name=result.name or names[result.call_id]) for result in results]


def _in_template_turns(
    turn: Message, results: list[Message], traits: Traits, tool_prompt: ToolPrompt
) -> Iterator[Message]:
    for message in _split_turn(turn, results, traits):
        if message.role == "tool" and not traits.writes_results:
            yield tool_prompt.as_user_message(message)
        else:
            yield message


def _split_turn(turn: Message, results: list[Message], traits: Traits) -> Iterator[Message]:
    """Give the text, or each call, a turn of its own where the template cannot write them together."""
    if turn.content and not traits.writes_text_beside_calls:
        if turn.content.strip():
            yield Message("assistant", turn.content, name=turn.name)
        turn = replace(turn, content="")
    if len(turn.calls) == 1 or traits.writes_parallel_calls:
        yield turn
        yield from results
        return
    for call in turn.calls:
        yield replace(turn, calls=(call,))
        yield from (result for result in results if result.call_id == call.id)
        turn = replace(turn, content="", reasoning="")


def _alternate(messages: list[Message]) -> list[Message]:
    """Make user and assistant take turns. Calls and their results stand outside that order, after a user's turn."""
    arranged: list[Message] = []
    last_speaker = "assistant"
    for speaker, group in groupby(messages, _speaker):
        if speaker == "tool loop" and last_speaker == "assistant":
            arranged.append(_USER_FILLER)
            last_speaker = "user"
        if speaker not in ("user", "assistant"):
            arranged += group
            continue
        if speaker == last_speaker == "user":
            arranged.append(_ASSISTANT_FILLER)
        elif speaker == last_speaker:
            arranged.append(_USER_FILLER)
        arranged.append(_merge(list(group)))
        last_speaker = speaker
    return arranged


def _speaker(message: Message) -> str:
    if message.calls or message.role == "tool":
        return "tool loop"
    return message.role


def _prepend_user(text: str, messages: list[Message]) -> list[Message]:
    """Put the text at the start of the first message if that is the user's, and else in a user message before it."""
    first = Message("user", text)
    if _starts_with_user(messages):
        return [_merge([first, messages[0]]), *messages[1:]]
    return [first, *messages]


def _is_empty_answer(message: Message) -> bool:
    return message.role == "assistant" and not (message.content or message.calls or message.reasoning)


def _starts_with_user(messages: Sequence[Message]) -> bool:
    return bool(messages) and messages[0].role == "user"


def _merge(messages: Sequence[Message], between: str = "\n\n") -> Message:
    if len(messages) == 1:
        return messages[0]
    body = joined((message.body for message in messages if any(message.body)), between)
    reasoning = between.join(message.reasoning for message in messages if message.reasoning)
    return replace(messages[0].with_body(body), reasoning=reasoning)
