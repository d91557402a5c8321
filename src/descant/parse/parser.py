"""The streaming parser: model output in, events out.

Each piece of output goes through three stages:

1. It becomes text in which a control token is one character (decoding.py, marks.py). An ending that the next piece
   could change is held back: the first bytes of a character, half of a surrogate pair, or the start of a marker.
2. The text is pushed to a scanner, and the reader of the turn is resumed (scanner.py, turn_reader.py, messages.py).
3. The reader writes blocks of reasoning, text and calls, whose new events are returned (blocks.py).

Most tokens only add to an open block. While the reader waits in such a place the scanner has a *flow* (flow.py), which
gives a token's event without waking the reader, and remembers it for the next time.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from descant.core import events as ev
from descant.core.conversation import TurnStart
from descant.core.surrogates import STOP, TRUNCATED, ends_with_high_half, without_surrogates
from descant.core.tokens import TokenTable
from descant.core.tool_shapes import ToolLike, read_tools
from descant.formats import Format, get_format
from descant.parse.blocks import Blocks, Opening
from descant.parse.decoding import Decoding, decoding
from descant.parse.flow import Flow, Passage
from descant.parse.marks import ParserMarks
from descant.parse.messages import MessagePhrases, MessageReader
from descant.parse.scanner import TEXT_FLOWS, Scanner
from descant.parse.toolset import Toolset
from descant.parse.turn_phrases import TurnPhrases
from descant.parse.turn_reader import TurnReader

_NO_MARKS = ParserMarks()
_TEXT = attrgetter("text")
_NOTHING = ev.TextDelta("")


class Parser:
    """Reads one turn of a model's output, in pieces of any size.

    `format` is a format, its name, or the path of a TOML file. `tools` are functions, in any API's shape.

    `start` says where the prompt left the model, which the output alone does not show:

    - "turn", the default: at the start of its turn, free to open reasoning.
    - "reasoning": inside reasoning that the prompt opened. `starts_in_reasoning=True` is short for this.
    - "answer": past the reasoning, which the prompt closed.
    - "text": in the middle of an answer that it is to continue.
    - "calls": after a call, which others may follow within the same markup.

    `tokens` is the model's vocabulary, which `feed_tokens` needs to know what each id stands for.

    `Model.parser` fills in both from a prompt, and is the usual way to get a parser that takes token ids.
    """

    def __init__(
        self,
        format: Format | str | Path,
        tools: Iterable[ToolLike] | None = None,
        *,
        starts_in_reasoning: bool = False,
        start: TurnStart | None = None,
        tokens: TokenTable | None = None,
    ) -> None:
        self.format = get_format(format)
        self._decoding: Decoding | None = None
        self._flows = TEXT_FLOWS
        marks = _NO_MARKS
        if tokens:
            self._decoding = decoding(tokens, self.format)
            self._flows = self._decoding.flows
            marks = self._decoding.marks

        self._partial_bytes = b""  # the start of a character, from token ids
        self._partial_spelling = ""  # what may be the start of a control token's spelling, from text
        self._high_half = ""  # the first half of a surrogate pair, from text
        self._finished = False

        self._scanner = Scanner(self._flows)
        self._out = Blocks()
        toolset = Toolset(read_tools(tools))
        phrases = _phrases(self.format, marks, bool(toolset), tokens is not None)
        reader: TurnReader | MessageReader
        if isinstance(phrases, TurnPhrases):
            reader = TurnReader(self._scanner, self._out, toolset, phrases)
        else:
            reader = MessageReader(self._scanner, self._out, toolset, phrases)

        if starts_in_reasoning and not start:
            start = "reasoning"
        self._turn = reader.read(start or "turn")

    @property
    def in_reasoning(self) -> bool:
        """Whether a block of reasoning is open."""
        return self._out.in_reasoning

    @property
    def reasoning_tokens(self) -> int:
        """How many of the ids fed so far were spent on reasoning."""
        return self._out.reasoning_tokens

    def count_plain(self, ids: Sequence[int]) -> int:
        """Count how many of these ids, from the first, are known to do nothing but add to the open block."""
        flow = self._scanner.flow
        for count, token in enumerate(ids):
            passage = flow and flow.passages.get(token)
            if not passage:
                return count
            _, flow = passage
        return len(ids)

    def feed_plain(self, ids: Sequence[int]) -> tuple[int, list[ev.Event]]:
        """Read ids for as long as they only add to the open block. Return how many did, and their one delta."""
        flow = self._scanner.flow
        if not flow:
            return 0, []
        count = 0
        deltas = []
        for token in ids:
            passage = flow.passages.get(token) or self._find_passage(flow, token)
            if not passage:
                break
            count += 1
            delta, flow = passage
            if delta:
                deltas.append(delta)
        self._scanner.flow = flow
        self._out.clock += count
        if not deltas:
            return count, []
        joined = deltas[0]
        if len(deltas) > 1:
            joined = type(joined)("".join(map(_TEXT, deltas)))
        self._out.sent.append(joined)
        return count, [joined]

    def extend_block(self, ids: Sequence[int], longest: int) -> ev.Delta | None:
        """Read ids if they do nothing but add at most `longest` characters to the open block, and return their delta.

        That is empty if all of it is held back. If they do more, nothing is read and None is returned.
        """
        scanner = self._scanner
        flow = scanner.flow
        if flow is None:
            return None
        joined: ev.Delta = _NOTHING
        text = ""
        for token in ids:
            passage = flow.passages.get(token) or self._find_passage(flow, token)
            if passage is None:
                return None
            delta, flow = passage
            if delta is not None:
                joined = delta
                text += delta.text
        if len(text) > longest:
            return None
        scanner.flow = flow
        out = self._out
        out.clock += len(ids)
        if text:
            if len(text) > len(joined.text):  # the last delta is not the only one
                joined = type(joined)(text)
            out.sent.append(joined)
        return joined

    def opening_of(self, call: ev.CallStart) -> Opening:
        """Find where a call begins in the ids that were fed, so that the model can write it again."""
        tokens_read, text, position, continues = self._out.places[call.index]
        unread = self._scanner.unmark(text[position:].rstrip(STOP + TRUNCATED))
        return Opening(tokens_read, unread, continues)

    def feed(self, text: str) -> list[ev.Event]:
        """Read a piece of text. Text cannot show a control token, so the token's spelling counts as the token."""
        if self._high_half or not text.isascii():
            text = self._whole_characters(text)
        if not self._decoding:
            return self._read(text)
        text = self._partial_bytes.decode(errors="replace") + self._partial_spelling + text
        self._partial_bytes = b""
        text, self._partial_spelling = self._decoding.mark(text)
        return self._read_and_hold(text)

    def feed_tokens(self, ids: Sequence[int]) -> list[ev.Event]:
        """Read token ids. A control token counts only by its id; its spelling in ordinary tokens is text."""
        scanner = self._scanner
        events: list[ev.Event] = []
        for token in ids:
            self._out.clock += 1
            flow = scanner.flow
            if flow:
                passage = flow.passages.get(token)
                if passage:
                    delta, scanner.flow = passage
                    if delta:
                        events.append(delta)
                        self._out.sent.append(delta)
                    continue
                text = flow.exits.get(token)
                if text:
                    events += self._wake(text)
                    continue
            events += self._read_token(token)
        if len(ids) == 1:
            return events
        return join_deltas(events)

    def finish(self, reason: Literal["stop", "length"] = "stop") -> list[ev.Event]:
        """End the turn, because the model stopped or because it ran into the token limit."""
        if reason not in ("stop", "length"):
            raise ValueError(f"reason must be 'stop' or 'length', not {reason!r}")
        held = self._partial_bytes.decode(errors="replace") + self._release_text()
        if reason == "stop":
            events = self._wake(held + STOP)
            self._out.close("ok")
        else:
            events = self._wake(held + TRUNCATED)
            self._out.close("truncated")
        self._finished = True
        events += self._out.drain()
        if reason == "stop" and self._out.calls:
            return [*events, ev.Finish("tool_calls")]
        return [*events, ev.Finish(reason)]

    def _whole_characters(self, text: str) -> str:
        """Remove the surrogates from a piece of text, but hold back a last one whose other half may come next."""
        text = self._high_half + text
        self._high_half = ""
        if ends_with_high_half(text):
            self._high_half = text[-1]
            text = text[:-1]
        return without_surrogates(text)

    def _read(self, text: str, token: int | None = None) -> list[ev.Event]:
        """Read text through the flow if it can be, and wake the reader if not.

        `token` is given if it always stands for `text`, so that the flow can remember the result.
        """
        scanner = self._scanner
        if scanner.flow:
            passage = self._flows.follow(scanner.flow, text, token)
            if passage:
                delta, scanner.flow = passage
                if delta:
                    self._out.sent.append(delta)
                    return [delta]
                return []
        return self._wake(text)

    def _wake(self, text: str) -> list[ev.Event]:
        """Give the reader more text, and let it run until it has to wait again."""
        if self._finished:
            raise RuntimeError("this parser has finished its turn; make a new one for the next")
        self._scanner.push(text)
        next(self._turn, None)
        return self._out.drain()

    def _read_token(self, token: int) -> list[ev.Event]:
        """Decode and read a token for which the flow has no answer yet."""
        if not self._decoding:
            raise RuntimeError("token ids need a vocabulary: get the parser from Model.parser")
        earlier_bytes = self._partial_bytes
        text, self._partial_bytes = self._decoding.decode(token, earlier_bytes)
        if earlier_bytes or self._partial_bytes or self._partial_spelling or self._high_half:
            return self._read_and_hold(self._release_text() + text)
        return self._read(text, token)

    def _find_passage(self, flow: Flow, token: int) -> Passage | None:
        """Find where a token that is new to a flow leads, unless it needs the reader or ends inside a character."""
        if not self._decoding or token in flow.exits:
            return None
        text, partial_bytes = self._decoding.decode(token, b"")
        if partial_bytes:
            return None
        return self._flows.follow(flow, text, token)

    def _read_and_hold(self, text: str) -> list[ev.Event]:
        """Read text, and make sure that whatever is held back after it will be read next."""
        events = self._read(text)
        if self._partial_bytes or self._partial_spelling or self._high_half:
            self._scanner.push("")  # this ends the flow, in which the next token would overtake what is held here
        return events

    def _release_text(self) -> str:
        """Return the text that `feed` held back, now that no more text can complete it."""
        text = self._partial_spelling + without_surrogates(self._high_half)
        self._partial_spelling = ""
        self._high_half = ""
        if self._decoding and text:
            text, _ = self._decoding.mark(text, final=True)
        return text


@lru_cache(maxsize=256)
def _phrases(format: Format, marks: ParserMarks, has_tools: bool, has_ids: bool) -> TurnPhrases | MessagePhrases:
    """Compile what a reader looks for in this format."""
    if has_ids:  # stop tokens are known by id, so their spellings are text
        marked_stops = tuple(marker for marker in format.stop if marker in marks.spellings)
        format = replace(format, stop=marked_stops)
    if format.header:
        return MessagePhrases(format, format.header, marks)
    return TurnPhrases(format, marks, has_tools)


def join_deltas(events: list[ev.Event]) -> list[ev.Event]:
    """Join each series of deltas of one kind into a single delta."""
    joined: list[ev.Event] = []
    for kind, group in groupby(events, type):
        series = list(group)
        if len(series) > 1 and issubclass(kind, ev.DELTAS):
            joined.append(kind("".join(map(_TEXT, series))))
        else:
            joined += series
    return joined
