"""The ids that a model would have sampled to write a given turn, for supervised training."""

from msgspec.structs import replace

from descant.core.conversation import Conversation, Message, TurnStart
from descant.core.reply import collect
from descant.errors import RequestError
from descant.formats import write_turn
from descant.formats.patterns import split
from descant.formats.writer import stop_marker
from descant.parse import Parser
from descant.prompt.history.bridge import BEFORE, as_stand_in
from descant.prompt.renderer import Renderer
from descant.prompt.template.message_dicts import arguments_object
from descant.prompt.template.tool_prompt import marked_format


def ids_of_turn(renderer: Renderer, conversation: Conversation, start: TurnStart, turn: Message) -> list[int]:
    """Encode the turn that follows a scrubbed conversation, with its stop token. `start` is where the prompt ends."""
    if turn.reasoning.strip() and start in ("answer", "text"):
        raise RequestError(
            "the prompt switches reasoning off, but a turn has some; set thinking=True", param="messages"
        )
    text = _by_template(renderer, conversation, turn)
    if text is not None:
        ids = _with_stop(renderer, text, turn)
        if _reads_back(renderer, conversation, start, ids, turn):
            return ids
    if len(turn.calls) > 1 and not renderer.format.calls[0].parallel:
        raise RequestError("this model writes one call in a turn; give each call a turn of its own", param="messages")
    return _with_stop(renderer, _by_format(renderer, start, turn), turn)


def _reads_back(renderer: Renderer, asked: Conversation, start: TurnStart, ids: list[int], turn: Message) -> bool:
    """Templates write some past turns otherwise than the model does, as when they leave out an empty reasoning."""
    parser = Parser(renderer.format, asked.tools, start=start, tokens=renderer.tokens)
    reply = collect(parser.feed_tokens(ids) + parser.finish("stop"))
    same_calls = [call.name for call in reply.tool_calls] == [call.name for call in turn.calls]
    same_reasoning = reply.reasoning.strip() == turn.reasoning.strip() or not renderer.format.thinks
    return same_calls and same_reasoning and reply.content.strip() == turn.content.strip()


def _with_stop(renderer: Renderer, text: str, turn: Message) -> list[int]:
    ids = renderer.encode_continuation(text)
    stops = [place for place, token in enumerate(ids) if token in renderer.tokens.stop_ids]
    if stops:
        return ids[: stops[0] + 1]
    tokens = renderer.tokens
    usual_stop = tokens.controls.get(stop_marker(renderer.format, after_calls=bool(turn.calls)))
    return [*ids, min(tokens.stop_ids) if usual_stop is None else usual_stop]


def _by_template(renderer: Renderer, conversation: Conversation, turn: Message) -> str | None:
    """Give the template's own text for the turn, if that continues the prompt."""
    template = renderer.template
    if template is None and not turn.calls:
        return None  # in a prompt, Harmony ends an answer with another token than the model does
    *earlier, last = conversation.messages
    asked = replace(conversation, messages=(*earlier, as_stand_in(last)))
    answered = replace(asked, messages=(*asked.messages, turn))
    _, found, opening = renderer.write(asked).rpartition(BEFORE)
    if template is None:
        whole = renderer.write(answered)
    else:
        whole = template.render_marked(answered, add_generation_prompt=False)
    whole = whole.rpartition(BEFORE)[2]
    if not found or not whole.startswith(opening):
        return None
    return whole.removeprefix(opening)


def _by_format(renderer: Renderer, start: TurnStart, turn: Message) -> str:
    format = marked_format(renderer.format, renderer.writer.marks.mark)
    calls = [(call.name, arguments_object(call.arguments)) for call in turn.calls]
    if start == "turn":
        reasoning = turn.reasoning if format.thinks else ""
        return write_turn(format, reasoning=reasoning, text=turn.content, calls=calls)
    answer = write_turn(replace(format, opening=""), text=turn.content, calls=calls)
    if start == "reasoning":
        return turn.reasoning + format.end_of_reasoning + answer
    if start == "text":
        return answer.removeprefix(split(format.text[0], "text")[0])
    return answer
